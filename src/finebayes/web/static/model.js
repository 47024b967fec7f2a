// Load the model, and reload it when its file changes. The evidence persists across model and page reloads.

import { callApi } from "./api.js";
import { Case, onChange, getNetworkId, showNodes, state, updateState } from "./state.js";

const POLL_MILLISECONDS = 500;
let version = null;
let loadCount = 0;

function applyModel(description) {
  const nodes = new Map(description.nodes.map((node) => [node.name, { ...node, children: [] }]));
  for (const node of nodes.values()) {
    for (const parent of node.parents) nodes.get(parent).children.push(node.name);
  }
  const prefixes = [...new Set([...nodes.keys()].map(getNetworkId))];
  const networkIds = prefixes.length > 1 && !prefixes.includes(null) ? prefixes : [];
  const storageKey = JSON.stringify([description.file, description.scenario, description.evidence]);
  const model = {
    ...description,
    storageKey,
    revision: ++loadCount,
    nodes,
    networkIds,
    scenarios: new Map(description.scenarios),
  };
  const savedCases = JSON.parse(sessionStorage.getItem(storageKey)) ?? [[description.scenario, description.evidence]];
  const cases = state.cases.length ? state.cases : savedCases.map((details) => new Case(...details));
  for (const queryCase of cases) {
    if (!model.scenarios.has(queryCase.scenario)) queryCase.scenario = null;
    for (const name of queryCase.evidence.keys()) if (!nodes.has(name)) queryCase.evidence.delete(name);
  }
  const keepIfPresent = (name) => (nodes.has(name) ? name : null);
  updateState({ model, cases, modelError: "", selected: keepIfPresent(state.selected), tol: state.tol ?? model.tol });
  showNodes(keepIfPresent(state.centre), networkIds.includes(state.networkId) ? state.networkId : null);
}

export async function watchModel() {
  let latestVersion = null;
  try {
    latestVersion = await callApi("version");
    if (latestVersion !== version) {
      const description = await callApi("model", {});
      version = latestVersion;
      applyModel(description);
    }
  } catch (error) {
    version = latestVersion;
    updateState({ modelError: error.message });
  }
  setTimeout(watchModel, POLL_MILLISECONDS);
}

onChange(() => {
  const cases = state.cases.map((queryCase) => [queryCase.scenario, [...queryCase.evidence]]);
  if (state.model) sessionStorage.setItem(state.model.storageKey, JSON.stringify(cases));
});
