// Refreshes each part of the dashboard in place, so that focus, scrolling and zoom stay.
"use strict";

const LEAST_PAUSE = 3000;
const PAUSE_FOR_EACH_BUSY_MS = 4;
const PATIENCE = { overview: 60_000, models: 60_000, details: 600_000 };
const failures = new Map(); // the status that each part got, or 0 for no answer
const ownTitle = document.title;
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

// In the page's zone, as every other time on it is.
function clockTime(date, zone = "UTC") {
  try {
    return `${date.toLocaleString("sv", { timeZone: zone })} ${zone}`;
  } catch {
    return clockTime(date);
  }
}

function failureTitle(status) {
  if (status === 401) return "Your login is no longer accepted";
  // 502 and 504 are a proxy's words for no answer.
  return [0, 502, 504].includes(status) ? "The server does not answer" : `The server answers with error ${status}`;
}

// The next answer patches all of this back.
function withdrawVerdict(title, tone) {
  const verdict = document.getElementById("verdict");
  if (verdict) {
    verdict.className = `verdict ${tone}`;
    verdict.querySelector("h2").textContent = title;
    verdict.querySelector("p").textContent = "This page cannot tell how things are now.";
  }
  all("[data-now], .state > b").forEach((each) => (each.textContent = "unknown"));
}

function showStatus() {
  const banner = document.getElementById("trouble");
  const [, status] = [...failures].find(([part]) => part.id !== "details") ?? [];
  const isStale = status !== undefined;
  const title = isStale ? failureTitle(status) : document.querySelector("[data-trouble]")?.dataset.trouble;
  const tone = isStale && status !== 401 ? "bad" : "warn";
  if (isStale) withdrawVerdict(title, tone);
  document.body.classList.toggle("stale", isStale);
  const advice = status === 401 ? "Reload it to log in again." : "It keeps trying.";
  const text = isStale ? `${title}, so this page is as it was at ${clockTime(answeredAt, banner.dataset.zone)}. ${advice}` :
    failures.size ? "The charts could not be refreshed. The page keeps trying." : "";
  if (banner.textContent !== text) banner.textContent = text; // a screen reader would say it again
  banner.hidden = !text;
  banner.className = `banner ${tone}`;
  const needsAttention = title || document.querySelector("#verdict.bad, #models #verdict.warn");
  document.title = `${needsAttention ? "(!) " : ""}${title ? `${title}: ` : ""}${ownTitle}`;
}

// Where the address names no range, the server's choice changes as labels come.
function showRange() {
  const since = document.querySelector("[data-since]")?.dataset.since;
  if (!since || chosen.get("until")) return;
  all("[data-range]").forEach((link) => (link.ariaCurrent = link.dataset.range === since ? "true" : null));
}

async function keepFresh(part) {
  const range = new URLSearchParams([...chosen].filter(([key]) => !CHOICES.includes(key)));
  // Only a few classes come with their curves, so the server must know which one is wanted.
  if (part.id === "details" && chosen.has("class")) range.set("class", chosen.get("class"));
  const address = new URL(`parts/${part.id}?${range}`, location.origin + location.pathname);
  const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
  let shown = null;
  if (part.id !== "details") await pause(LEAST_PAUSE); // it came with the page
  for (;;) {
    const start = performance.now();
    let status = 0;
    try {
      const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE[part.id]) });
      // The server has other models now, so this address shows something else.
      if (answer.status === 410 && part.id !== "details") location.reload();
      // A 400 comes with what is wrong in the address.
      if (!answer.ok && answer.status !== 400) {
        status = answer.status;
        throw new Error(answer.statusText);
      }
      const html = await answer.text();
      if (html !== shown) {
        const fresh = Object.assign(document.createElement("template"), { innerHTML: html }).content;
        sortRows(fresh);
        const focused = document.activeElement;
        patchChildren(part, fresh);
        focused?.focus({ preventScroll: true }); // its row may have moved
        shown = html;
        show();
        showRange();
      }
      failures.delete(part);
      if (part.id !== "details") answeredAt = new Date();
    } catch {
      failures.set(part, status);
      shown = null;
    }
    showStatus();
    if (status === 401) return; // each further try would prompt for the login again
    // A range that is slow to work out is asked for less often.
    await pause(Math.max(LEAST_PAUSE, failures.has(part) ? 0 : PAUSE_FOR_EACH_BUSY_MS * (performance.now() - start)));
    while (document.hidden && part.id === "details") await pause(500);
  }
}

showStatus();
all("[data-live]").forEach(keepFresh);
