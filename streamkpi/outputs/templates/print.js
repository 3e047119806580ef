// Plotly resizes only after a delay, which printing does not wait for.
"use strict";

{
  // In pixels. They fit A4 and Letter, and agree with the columns that report.css prints.
  const [WHOLE, HALF] = [620, 300];
  const plots = () => document.querySelectorAll(".js-plotly-plot:not([hidden])");
  addEventListener("beforeprint", () => {
    for (const plot of plots()) {
      Plotly.relayout(plot, { width: plot.closest(".three") ? HALF : WHOLE, height: plot.clientHeight });
    }
  });
  addEventListener("afterprint", () => {
    for (const plot of plots()) Plotly.relayout(plot, { width: null, height: null, autosize: true });
  });
}
