// The graph view. Only the cards in the viewport are rendered, which keeps large networks responsive.

import { RequestChannel } from "./api.js";
import { renderCardBody, computeCardSize } from "./card.js";
import { getElement, createChangeDetector, createElement, replaceContent, createSvgElement } from "./dom.js";
import { getActiveCase, onChangeBeforeInference, onChange, showNodes, state, updateState } from "./state.js";
import { Viewport } from "./viewport.js";

const READABLE_SCALE = 0.22;
const canvas = getElement("canvas");

/** By name: `{ node, element, x, y, width, height, edgePaths, hasChanged }`. */
export const cards = new Map();
export const viewport = new Viewport(getElement("graph"), canvas, renderVisibleCards);

let sizes = new Map();
let pendingReveal = null; // the node to reveal once it has been laid out

const layoutChannel = new RequestChannel("layout", ({ data, error }) => {
  if (error) return updateState({ layoutError: error });
  buildGraph(data);
  viewport.resize({ width: data.width, height: data.height });
  if (scopeChanged(state.centre, state.networkId)) viewport.fit();
  if (pendingReveal !== null) revealNode(pendingReveal);
  updateState({ layoutError: "" });
});

function createCard(name, [x, y]) {
  const node = state.model.nodes.get(name);
  const [width, height] = sizes.get(name);
  const style = { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
  const element = createElement(
    "article",
    { class: "card", style, tabindex: -1, "aria-label": node.label || name, "data-node": name, "data-key": name },
    createElement(
      "h2",
      { title: [name, node.label, node.description].filter(Boolean).join("\n") },
      createElement("span", null, node.label || name),
      createElement("small", null, node.unit),
    ),
    createElement("div", { class: "body" }),
  );
  element.addEventListener("click", (event) => {
    const label = event.target.closest("[data-state]")?.dataset.state;
    if (label !== undefined) return getActiveCase().toggleState(name, label, event.shiftKey);
    updateState({ selected: name });
    queueMicrotask(() => revealNode(name));
  });
  element.addEventListener("focus", () => element.matches(":focus-visible") && revealNode(name));
  return { node, element, x, y, width, height, edgePaths: [], hasChanged: createChangeDetector() };
}

function buildGraph({ width, height, corners, edges }) {
  cards.clear();
  for (const name of sizes.keys()) cards.set(name, createCard(name, corners[name]));
  const paths = edges.map(([parent, child, d]) => {
    const path = createSvgElement("path", { d, class: "arrow" });
    for (const end of [parent, child]) cards.get(end).edgePaths.push(path);
    return path;
  });
  const head = { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, orient: "auto" };
  const marker = createSvgElement(
    "marker",
    { ...head, markerUnits: "userSpaceOnUse" },
    createSvgElement("path", { d: "M0 0L8 4L0 8z" }),
  );
  replaceContent(
    canvas,
    createSvgElement("svg", { width, height, "aria-hidden": true }, marker, paths),
    [...cards.values()].map((card) => card.element),
  );
}

function renderVisibleCards() {
  if (!cards.size || state.view !== "graph") return;
  const isReadable = viewport.scale >= READABLE_SCALE;
  canvas.classList.toggle("zoomed-out", !isReadable);
  const visibleCards = isReadable ? [...cards.values()].filter((card) => viewport.containsBox(card, 500 * viewport.scale)) : [];
  const observations = getActiveCase().observations;
  for (const { node, element, hasChanged } of visibleCards) {
    const results = state.cases.map((queryCase) => queryCase.getResult(node.name));
    const observation = observations.get(node.name);
    if (hasChanged(observation, ...results)) replaceContent(element.lastChild, renderCardBody(node, results, observation));
  }
}

export function revealNode(name) {
  pendingReveal = layoutChannel.isBusy ? name : null;
  if (!layoutChannel.isBusy && cards.has(name) && state.view === "graph") viewport.reveal(cards.get(name));
}

function updateHighlights() {
  const observations = getActiveCase().observations;
  const tabStop = cards.has(state.selected) ? state.selected : cards.keys().next().value;
  for (const path of canvas.querySelectorAll(".arrow.selected")) path.classList.remove("selected");
  for (const path of cards.get(state.selected)?.edgePaths ?? []) path.classList.add("selected");
  for (const [name, { element }] of cards) {
    element.classList.toggle("selected", name === state.selected);
    element.classList.toggle("observed", observations.has(name));
    element.tabIndex = name === tabStop ? 0 : -1;
  }
}

const layoutInputChanged = createChangeDetector();
const scopeChanged = createChangeDetector();

onChangeBeforeInference(() => {
  if (!state.model || !layoutInputChanged(state.visibleNodes, state.cases.length)) return;
  const nodes = state.visibleNodes.map((name) => state.model.nodes.get(name));
  sizes = new Map(nodes.map((node) => [node.name, computeCardSize(node, state.cases.length)]));
  layoutChannel.stop();
  layoutChannel.request("layout", { boxes: nodes.map(({ name, parents }) => ({ name, parents, size: sizes.get(name) })) });
});

onChange(() => {
  if (!state.model) return;
  getElement("unfocus").hidden = state.centre === null;
  updateHighlights();
  renderVisibleCards();
});

getElement("zoom-in").addEventListener("click", () => viewport.zoom(1.4));
getElement("zoom-out").addEventListener("click", () => viewport.zoom(1 / 1.4));
getElement("zoom-fit").addEventListener("click", () => viewport.fit());
getElement("unfocus").addEventListener("click", () => showNodes(null));
