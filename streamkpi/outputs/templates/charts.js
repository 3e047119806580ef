// Draws the charts that html/charts.py describes.
"use strict";

const colour = (tone) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${tone ?? "series-0"}`).trim();

// Plotly reads some HTML in its labels.
const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

// Plotly would move a time with a zone to the reader's own.
const position = (at) => (typeof at === "string" ? at.replace("Z", "") : at);

function intervalBars({ y, intervals }, color) {
  const reach = (end) => intervals.map((each, at) => (each ? Math.abs(each[end] - y[at]) : null));
  const thickness = y.length > 400 ? 1 : y.length > 100 ? 2 : 5;
  return { error_y: { array: reach(1), arrayminus: reach(0), symmetric: false, width: 0, thickness, color: `${color}40` } };
}

function trace(series, times) {
  const { y, kind = "line" } = series;
  const color = colour(series.tone);
  const common = {
    x: (series.x ?? times).map(position),
    y,
    name: plain(series.name),
    text: series.text?.map(plain),
    hovertemplate: !series.name ? undefined : times ? "%{y:.5~g}" :
      `%{x:.4~g}, %{y:.4~g}${series.text ? "<br>%{text}" : ""}<extra></extra>`,
    hoverinfo: series.name ? undefined : "skip",
  };
  if (kind === "bars") return { ...common, type: "bar", width: series.width, marker: { color } };
  if (kind === "waiting") {
    const line = { color, dash: "dot", width: 1.5 };
    return { ...common, mode: "lines+markers", line, marker: { color, symbol: "circle-open", size: 5 } };
  }
  if (kind === "points") return { ...common, mode: "markers", marker: { color, opacity: 0.55 } };
  // A point between two gaps has no line to show it.
  const shows = (at) => (y.length <= 40 && !series.dash) || (y[at - 1] == null && y[at + 1] == null);
  const sizes = y.map((value, at) => (value != null && shows(at) ? 6 : 0));
  return {
    ...common,
    ...(series.intervals && intervalBars(series, color)),
    mode: sizes.includes(6) ? "lines+markers" : "lines",
    line: { color, dash: series.dash, width: y.length > 400 ? 1.2 : 2, shape: kind === "steps" ? "hv" : "linear" },
    marker: { color, size: sizes, opacity: 1, line: { width: 0 } },
  };
}

function shapes({ bands = [], marks = [] }) {
  const band = ({ from, to, tone = "bad" }) => ({
    type: "rect", x0: position(from), x1: position(to), yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: colour(tone), opacity: 0.12, line: { width: from === to ? 6 : 0, color: colour(tone) },
  });
  const mark = ({ axis, at, tone }) => {
    const other = axis === "x" ? "y" : "x";
    return {
      type: "line", [`${axis}0`]: position(at), [`${axis}1`]: position(at),
      [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1,
      line: { color: colour(tone), width: 1.5, dash: "dot" },
    };
  };
  return [...bands.map(band), ...marks.map(mark)];
}

// Names go in the page and not in the chart, where they could not wrap.
function legend({ series, bands = [], marks = [] }) {
  const named = series.filter((each) => each.name);
  const alerts = [...new Set(bands.filter((each) => !each.tone).map((each) => each.label))];
  const entries = [
    ...named.map((each) => [each.name, each.tone, each.dash]),
    ...named.filter((each) => each.intervals).map((each) => ["95% interval", each.tone, "band"]),
    ...marks.map((each) => [each.label, each.tone, "dot"]),
    ...bands.filter((each) => each.tone).map((each) => [each.label, each.tone, "band"]),
  ];
  if (alerts.length) {
    const more = alerts.length > 4 ? ` and ${alerts.length - 4} more` : "";
    entries.push([`alert: ${alerts.slice(0, 4).join(", ")}${more}`, "bad", "band"]);
  }
  return entries.length < 2 ? [] : entries.map(([name, tone, look]) => {
    const key = element("i", look ?? "");
    key.style.color = colour(tone);
    return element("span", "", key, name);
  });
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// `point` is where the threshold's slider stands.
function drawChart(host, chart, point) {
  if (!host.firstChild) host.append(element("div", "plot"), element("p", "nothing"), element("p", "legend"));
  const [plot, nothing, key] = host.children;
  plot.hidden = !chart.series.some((each) => each.name && each.y.some((value) => value != null));
  nothing.hidden = !plot.hidden;
  nothing.textContent = chart.empty ?? "It is undefined for these events.";
  key.replaceChildren(...(plot.hidden ? [] : legend(chart)));
  if (plot.hidden) return;
  key.append(...(chart.notes ?? []).map((note) => element("span", "", note)));

  const traces = chart.series.map((each) => trace(each, chart.times));
  if (chart.point && point) {
    const [x, y] = chart.point.map((name) => [point[name]]);
    traces.push({ x, y, mode: "markers", marker: { color: colour("series-1"), size: 11 }, hoverinfo: "skip" });
  }
  const axis = ({ title, ...given }) => ({
    title: { text: plain(title), standoff: 8 }, gridcolor: colour("line"), zerolinecolor: colour("line"),
    automargin: true, exponentformat: "e", ...given,
  });
  const layout = {
    xaxis: { ...axis(chart.x), showgrid: !chart.times },
    yaxis: { ...axis(chart.y), fixedrange: !!chart.times },
    shapes: shapes(chart),
    font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("ink") }, namelength: 40 },
    hovermode: chart.times ? "x unified" : "closest",
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    margin: { t: 8, r: 8, b: 8, l: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    uirevision: chart.y.title, // a refresh keeps the zoom
  };
  Plotly.react(plot, traces, layout, { displayModeBar: false, responsive: true });
}
