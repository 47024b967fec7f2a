// The toolbar at the top of the page.

import { getElement, createChangeDetector, createElement, replaceContent } from "./dom.js";
import { downloadCsv } from "./download.js";
import { openNode } from "./inspector.js";
import { onChange, showNodes, state, updateState } from "./state.js";

const search = getElement("search");

function findNode(text) {
  const searchText = text.trim().toLowerCase();
  const nodes = [...state.model.nodes.values()];
  const listNames = (node) => [node.name.toLowerCase(), node.label.toLowerCase()];
  return (
    state.model.nodes.get(text) ??
    nodes.find((node) => listNames(node).includes(searchText)) ??
    nodes.find((node) => listNames(node).some((name) => name.includes(searchText)))
  );
}

function openSearchResult() {
  const node = state.model && search.value.trim() && findNode(search.value);
  if (node) {
    search.value = "";
    openNode(node.name);
  } else if (search.value) {
    search.setCustomValidity("No node has that name.");
    search.reportValidity();
  }
}

search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  openSearchResult();
});
search.addEventListener("input", (event) => {
  search.setCustomValidity("");
  const pickedFromList = !event.inputType || event.inputType === "insertReplacementText";
  if (pickedFromList) openSearchResult();
});
getElement("k").addEventListener("input", (event) => updateState({ k: Number(event.target.value) }));
getElement("tol").addEventListener("change", (event) => updateState({ tol: Number(event.target.value) }));
getElement("part").addEventListener("change", (event) => showNodes(null, event.target.value || null));
getElement("download").addEventListener("click", downloadCsv);
for (const view of ["graph", "table"]) getElement(`show-${view}`).addEventListener("click", () => updateState({ view }));

const modelChanged = createChangeDetector();

onChange(() => {
  for (const view of ["graph", "table"]) {
    getElement(view).hidden = view !== state.view;
    getElement(`show-${view}`).setAttribute("aria-pressed", view === state.view);
  }
  getElement("download").disabled =
    !state.cases.some((queryCase) => queryCase.posterior) || state.cases.some((queryCase) => queryCase.isBusy);
  getElement("k").value = state.k;
  getElement("k-value").value = state.k > 1 ? `k = ${state.k}` : (state.model?.declared ?? "off");
  if (!state.model || !modelChanged(state.model, state.networkId)) return;
  const { name, description, nodes, networkIds, tol } = state.model;
  getElement("part").hidden = !networkIds.length;
  const renderOption = (networkId) =>
    createElement("option", { value: networkId ?? "", selected: networkId === state.networkId }, networkId ?? "All networks");
  replaceContent(getElement("part"), [null, ...networkIds].map(renderOption));
  document.title = `${name} · finebayes`;
  Object.assign(getElement("title"), { textContent: name, title: description });
  replaceContent(
    getElement("names"),
    [...nodes.values()].map((node) => createElement("option", { value: node.name }, node.label)),
  );
  const tolerances = [...new Set([1e-2, 1e-3, 1e-4, tol, state.tol])].sort((a, b) => b - a);
  replaceContent(
    getElement("tol"),
    tolerances.map((value) => createElement("option", { value, selected: value === state.tol }, value)),
  );
});
