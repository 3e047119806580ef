// The reader's choices: a metric, a class, a threshold and an order. They are kept in the address.
"use strict";

const CHOICES = ["kpi", "class", "threshold", "sort"];
const chosen = new URLSearchParams(location.search);
const drawn = new WeakMap();
const dark = matchMedia("(prefers-color-scheme: dark)");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function choose(key, value) {
  if (value == null) chosen.delete(key);
  else chosen.set(key, value);
  try {
    history.replaceState(null, "", Object.assign(new URL(document.URL), { search: chosen }));
  } catch {
    // A preview in a mail program has no address to change.
  }
  show();
}

function variant(key) {
  return document.querySelector(`[data-choice="${key}"]`)?.selectedIndex ?? 0;
}

function sortRows(root) {
  for (const table of all("[data-sorted]", root)) {
    const buttons = all("[data-sort]", table);
    const named = (name) => buttons.find((each) => each.dataset.sort === name);
    const button = named(chosen.get("sort")) ?? named(table.dataset.sorted);
    buttons.forEach((each) => (each.parentNode.ariaSort = each === button ? "other" : null));
    const column = button.parentNode.cellIndex;
    all("th, td", table).forEach((cell) => cell.classList.toggle("sorted", cell.cellIndex === column));
    const place = (row) => row.cells[column].dataset.place;
    const rows = [...table.tBodies[0].rows];
    // Moving a row would take the focus from its link.
    if (rows.some((row, at) => at != place(row))) {
      table.tBodies[0].replaceChildren(...rows.sort((a, b) => place(a) - place(b)));
    }
  }
}

const sliderData = () => JSON.parse(document.querySelector("[data-slider]")?.dataset.slider ?? "null");

// Returns the rates where it stands.
function showSlider() {
  const data = sliderData();
  if (!data) return null;
  const stops = data.variants[variant("class")];
  const wanted = Number.parseFloat(chosen.get("threshold"));
  const isMoved = Number.isFinite(wanted);
  const distance = (stop) => Math.abs(stop.at - (isMoved ? wanted : data.own));
  const nearest = stops.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  const stop = (!isMoved && data.rest) || nearest;
  const [input, moved, predicted, reset] = ["threshold", "moved", "predicted", "reset"].map((id) =>
    document.getElementById(id));
  input.max = stops.length - 1;
  input.value = stops.indexOf(nearest);
  input.ariaValueText = document.querySelector(".slider output").textContent = stop.label ?? stop.at;
  all("tbody td", moved).forEach((cell, at) => {
    cell.textContent = stop.cells[at];
    cell.style.setProperty("--share", stop.shares[at]);
  });
  all(".rates dd").forEach((cell, at) => (cell.textContent = stop.rates[at]));
  if (predicted) [predicted.hidden, moved.hidden] = [isMoved, !isMoved];
  reset.disabled = !isMoved;
  return stop.point;
}

function showChart(host, point) {
  const data = JSON.parse(host.dataset.chart);
  const chart = data.choice ? { ...data, ...data.variants[variant(data.choice)], variants: null } : data;
  const state = JSON.stringify([chart, chart.point && point, dark.matches]);
  if (drawn.get(host) !== state) drawChart(host, chart, point);
  drawn.set(host, state);
}

function show() {
  for (const select of all("[data-choice]")) {
    const options = [...select.options];
    const option = options.find((each) => each.value === chosen.get(select.dataset.choice));
    (option ?? options.find((each) => each.defaultSelected)).selected = true;
    select.parentNode.querySelector(".note")?.remove();
    if (!option && chosen.has(select.dataset.choice)) {
      select.after(element("p", "note", `There is no chart for “${chosen.get(select.dataset.choice)}” here.`));
    }
  }
  sortRows(document);
  const point = showSlider();
  all("[data-chart]").forEach((host) => showChart(host, point));
  for (const link of all("a[data-keeps]")) {
    const address = new URLSearchParams(link.search);
    CHOICES.forEach((key) => (chosen.has(key) ? address.set(key, chosen.get(key)) : address.delete(key)));
    link.setAttribute("href", `?${address}`);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.choice) choose(target.dataset.choice, target.value);
  if (target.id === "threshold") choose("threshold", sliderData().variants[variant("class")][target.value].at);
});
document.addEventListener("click", ({ target }) => {
  if (target.dataset.sort) choose("sort", target.dataset.sort);
  if (target.id === "reset") {
    choose("threshold", null);
    document.getElementById("threshold").focus();
  }
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const [key, value] of new FormData(event.target)) {
    if (value.trim()) chosen.set(key, value);
    else chosen.delete(key);
  }
  location.search = chosen;
});
dark.addEventListener("change", show);
show();
