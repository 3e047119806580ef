// Refreshes each part of the dashboard in place, so that focus, scrolling and zoom stay.
"use strict";

const LEAST_PAUSE = 3000;
const PAUSE_FOR_EACH_BUSY_MS = 4;
const PATIENCE = { overview: 60_000, models: 60_000, details: 600_000 };
const failures = new Set();
let answeredAt = new Date();

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".slider")) return; // controls.js fills it, and a drag must go on
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.matches("[data-chart]")) patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const kind = (node) =>
    [node.nodeName, node.id, node.dataset?.key, node.matches?.("[data-chart], .slider")].join();
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) {
    if (node.nodeType === Node.ELEMENT_NODE) all(".js-plotly-plot", node).forEach((plot) => Plotly.purge(plot));
    node.remove();
  }
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    // Text may move, but an element that did would forget how far it is scrolled.
    while (kept?.nodeType === Node.ELEMENT_NODE && next !== kept && next?.nodeType === Node.TEXT_NODE) {
      [next] = [next.nextSibling, next.remove()];
    }
    if (kept) patch(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function tellOfFailures() {
  const banner = document.getElementById("trouble");
  banner.hidden = !failures.size;
  banner.textContent = !failures.size ? "" :
    `The server does not answer, so this page is as it was at ${answeredAt.toLocaleTimeString()}. It keeps trying.`;
  const verdict = document.querySelector("#verdict.bad, #failure") ? "(!) " : "";
  document.title = verdict + document.title.replace(/^\(!\) /, "");
}

async function keepFresh(part) {
  const range = new URLSearchParams([...chosen].filter(([key]) => !CHOICES.includes(key)));
  const address = new URL(`parts/${part.id}?${range}`, location.origin + location.pathname);
  const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
  let shown = null;
  if (part.id !== "details") await pause(LEAST_PAUSE); // it came with the page
  for (;;) {
    const start = performance.now();
    try {
      const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE[part.id]) });
      // The server has other models now, so this address shows something else.
      if (answer.status === 410 && part.id !== "details") location.reload();
      if (!answer.ok) throw new Error(answer.statusText);
      const html = await answer.text();
      if (html !== shown) {
        const fresh = Object.assign(document.createElement("template"), { innerHTML: html }).content;
        sortRows(fresh);
        const focused = document.activeElement;
        patchChildren(part, fresh);
        focused?.focus({ preventScroll: true }); // its row may have moved
        shown = html;
        show();
      }
      failures.delete(part);
      if (!failures.size) answeredAt = new Date();
    } catch {
      failures.add(part);
    }
    tellOfFailures();
    // A range that is slow to work out is asked for less often.
    await pause(Math.max(LEAST_PAUSE, failures.has(part) ? 0 : PAUSE_FOR_EACH_BUSY_MS * (performance.now() - start)));
    while (document.hidden && part.id === "details") await pause(500);
  }
}

all("[data-live]").forEach(keepFresh);
