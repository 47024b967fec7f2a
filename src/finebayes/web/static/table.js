// The table view, with one column per case.

import { getElement, createChangeDetector, createElement, replaceContent } from "./dom.js";
import { countSignificantDigits, formatNumber, formatPercent, formatRange } from "./format.js";
import { onChange, state, updateState } from "./state.js";

const QUANTILES = { 0.05: "5%", 0.25: "25%", 0.5: "median", 0.75: "75%", 0.95: "95%" };
const PAGE_SIZE = 100;

/** Render a value of the case at `index`, with its robust bounds if there are any. */
export function renderCell(value, bounds, formatValue, index) {
  const text = value === undefined ? "" : createElement("span", { class: "figure" }, formatValue(value));
  return createElement(
    "td",
    { class: `case-${index}` },
    text,
    createElement("small", null, bounds && formatRange(bounds, formatValue)),
  );
}

/** Return `[header, cells]` for the mean, the sd and each quantile in `levels` of a numeric node. */
export function renderStatisticRows(results, levels = Object.keys(QUANTILES)) {
  const renderRow = (header, getValue) => [
    header,
    results.map((result, index) => {
      const formatValue = (value) =>
        formatNumber(value, header === "sd" ? 4 : countSignificantDigits(Number(value), Number(result.sd)));
      return renderCell(result && getValue(result), result?.bounds && getValue(result.bounds), formatValue, index);
    }),
  ];
  return [
    renderRow("mean", (source) => source.mean),
    renderRow("sd", (source) => source.sd),
    ...levels.map((level) => renderRow(QUANTILES[level], (source) => source.quantiles?.[level])),
  ];
}

export const renderStateCells = (label, results) =>
  results.map((result, index) => renderCell(result?.probs?.[label], result?.bounds?.probs?.[label], formatPercent, index));

export const renderCaseHeaders = () =>
  state.cases.map((queryCase, index) =>
    createElement("th", { class: `case-${index}`, scope: "col" }, state.cases.length > 1 ? queryCase.letter : "Posterior"),
  );

function renderNodeRows(name) {
  const node = state.model.nodes.get(name);
  const results = state.cases.map((queryCase) => queryCase.getResult(name));
  const rows =
    node.states?.map((label) => [label, renderStateCells(label, results)]) ?? renderStatisticRows(results, [0.05, 0.5, 0.95]);
  const button = createElement(
    "button",
    { class: "link", "data-key": name, onclick: () => updateState({ selected: name }) },
    node.label || name,
  );
  const title = createElement("th", { rowspan: rows.length, scope: "rowgroup" }, button, createElement("small", null, node.unit));
  const lines = rows.map(([header, cells], i) =>
    createElement("tr", null, i === 0 && title, createElement("th", { scope: "row" }, header), cells),
  );
  return createElement("tbody", { "data-node": name }, lines);
}

const tableChanged = createChangeDetector();
let nodeLimit = PAGE_SIZE;

function showMore() {
  nodeLimit += PAGE_SIZE;
  updateState();
}

onChange(() => {
  if (
    state.view !== "table" ||
    !tableChanged(state.visibleNodes, nodeLimit, ...state.cases.map((queryCase) => queryCase.posterior))
  )
    return;
  const head = createElement(
    "thead",
    null,
    createElement("tr", null, createElement("th", null, "Node"), createElement("th"), renderCaseHeaders()),
  );
  const hiddenCount = state.visibleNodes.length - nodeLimit;
  replaceContent(
    getElement("table"),
    createElement("table", null, head, state.visibleNodes.slice(0, nodeLimit).map(renderNodeRows)),
    hiddenCount > 0 &&
      createElement("button", { onclick: showMore, "data-key": "more nodes" }, `Show more (${hiddenCount} nodes left)`),
  );
});
