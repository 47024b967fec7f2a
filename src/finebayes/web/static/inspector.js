// The panel for the selected node: its evidence, density, CDF, quantiles, exceedance probability and sensitivity.

import { RequestChannel } from "./api.js";
import { renderCdfChart, renderDensityChart } from "./chart.js";
import { getElement, createChangeDetector, createElement, replaceContent } from "./dom.js";
import { StateEditor, ValueEditor } from "./editor.js";
import { formatPercent } from "./format.js";
import { cards, revealNode } from "./graph.js";
import { NumberInput } from "./number-input.js";
import { getActiveCase, MAX_CASES, onChange, getNetworkId, showNodes, state, updateState } from "./state.js";
import { renderCaseHeaders, renderCell, renderStatisticRows } from "./table.js";
import { Tornado } from "./tornado.js";

const panel = getElement("inspector");
const [heading, editorSlot, charts, summary, exceedance] = ["heading", "editor", "charts", "summary", "exceedance"].map((name) =>
  createElement("div", { class: name }),
);
const threshold = new NumberInput("Probability of exceeding", { placeholder: "value", oninput: () => updateState() });
const thresholdLabel = createElement("label", null, "Probability of exceeding ", threshold.element);
const exceeding = createElement("div", { class: "exceeding" }, thresholdLabel, threshold.message, exceedance);
let editor = null;
const tornado = new Tornado();
panel.append(heading, editorSlot, charts, summary, exceeding, tornado.element);

const details = Array(MAX_CASES).fill(null);
const detailChannels = details.map(
  (_, index) =>
    new RequestChannel("detail", (response) => {
      details[index] = response;
      updateState();
    }),
);

/** Select a node, pan to it, and focus its evidence editor. */
export function openNode(name) {
  if (!state.visibleNodes.includes(name)) {
    if (state.centre === null) showNodes(null, getNetworkId(name));
    else showNodes(name);
  }
  updateState({ selected: name });
  queueMicrotask(() => {
    revealNode(name);
    editorSlot.querySelector("input")?.focus();
  });
}

export function closeNode() {
  cards.get(state.selected)?.element.focus({ preventScroll: true });
  updateState({ selected: null });
}

function renderNodeLinks(title, names) {
  const renderLink = (name) =>
    createElement(
      "button",
      { class: "link", title: name, onclick: () => openNode(name) },
      state.model.nodes.get(name).label || name,
    );
  return (
    names.length > 0 && createElement("p", { class: "relatives" }, createElement("span", null, title), names.map(renderLink))
  );
}

function renderHeading(node) {
  const isCentred = state.centre === node.name;
  const toggleCentre = () => showNodes(isCentred ? null : node.name);
  return [
    createElement(
      "div",
      { class: "row" },
      createElement("h2", null, node.label || node.name, createElement("small", null, node.unit)),
      createElement(
        "button",
        {
          onclick: toggleCentre,
          "aria-pressed": String(isCentred),
          "data-key": "centre",
          title: "Show only the nodes within two edges of this one",
        },
        "Nearby only",
      ),
      createElement("button", { class: "quiet", "aria-label": "Close", onclick: closeNode }, "×"),
    ),
    node.label && node.label !== node.name && createElement("p", { class: "hint" }, node.name),
    node.description && createElement("p", { class: "description" }, node.description),
    node.formula && createElement("code", null, node.formula.replaceAll(`\`${getNetworkId(node.name)}.`, "`")),
    renderNodeLinks("Parents", node.parents),
    renderNodeLinks("Children", node.children),
  ];
}

function renderCharts(node, responses) {
  const curves = responses.map((response) => response?.data?.curve);
  const hasDensity = curves.some((curve) => curve?.density.length);
  const observeSelection = (observation) => getActiveCase().setObservation(node.name, observation);
  return [
    responses.map((response) => response?.error && createElement("p", { class: "error" }, response.error)),
    responses.map((response) => response?.data?.warnings.map((text) => createElement("p", { class: "warning" }, text))),
    curves.some(Boolean) && [
      createElement(
        "h3",
        null,
        hasDensity ? "Density" : "Probability",
        createElement("small", null, "click to observe a value, drag for a range"),
      ),
      renderDensityChart(curves, observeSelection),
      createElement(
        "h3",
        null,
        "Cumulative probability",
        curves.some((curve) => curve?.band) && createElement("small", null, "shaded: robust bounds"),
      ),
      renderCdfChart(curves),
    ],
  ];
}

function renderTable(rows) {
  const renderRow = ([title, cells]) => createElement("tr", null, createElement("th", { scope: "row" }, title), cells);
  return createElement(
    "table",
    null,
    state.cases.length > 1 && createElement("tr", null, createElement("th"), renderCaseHeaders()),
    rows.map(renderRow),
  );
}

const [nodeChanged, headingChanged, editorChanged, chartsChanged, summaryChanged] = Array.from(
  { length: 5 },
  createChangeDetector,
);

onChange(() => {
  const node = state.model?.nodes.get(state.selected);
  panel.hidden = !node;
  if (nodeChanged(node?.name, JSON.stringify(node?.states))) {
    for (const channel of detailChannels) channel.stop();
    details.fill(null);
    threshold.setValue(null);
    tornado.reset(node);
  }
  if (editorChanged(node?.name, JSON.stringify(node?.states), getActiveCase(), state.cases.length) && node) {
    editor = node.states ? new StateEditor(node.name, node.states) : new ValueEditor(node.name);
    editorSlot.replaceChildren(editor.element);
  }
  if (!node) return;

  const above = threshold.parse().value;
  const results = state.cases.map((queryCase) => queryCase.getResult(node.name));
  const isNumeric = results.some((result) => result?.quantiles);
  state.cases.forEach((queryCase, index) => {
    if (queryCase.isBusy) return;
    if (results[index]?.quantiles)
      return detailChannels[index].request(queryCase.queryKey, { ...queryCase.query, node: node.name, k: state.k, above });
    detailChannels[index].stop();
    details[index] = null;
  });

  const observation = getActiveCase().observations.get(node.name);
  if (headingChanged(node, state.centre)) replaceContent(heading, renderHeading(node));
  editor.render(observation, results);
  if (summaryChanged(...results)) replaceContent(summary, isNumeric && renderTable(renderStatisticRows(results)));
  const responses = details.slice(0, results.length);
  if (chartsChanged(node, ...responses)) replaceContent(charts, !node.states && renderCharts(node, responses));
  // A response for an earlier threshold must not be shown under the current one.
  const cells = responses.map((response, index) => {
    const { p, bounds } = response?.data?.above?.threshold === above ? response.data.above : {};
    return renderCell(p, bounds, formatPercent, index);
  });
  replaceContent(exceedance, above !== null && renderTable([[`> ${above}`, cells]]));
  exceeding.hidden = Boolean(node.states) && !isNumeric;
  tornado.render(node, above);
});
