// The application state. After each change, the listeners render their views from it.

import { RequestChannel } from "./api.js";

export const MAX_CASES = 4;

export const state = {
  model: null, // with `nodes`, a Map by name
  modelError: "",
  layoutError: "",
  visibleNodes: [], // node names
  cases: [],
  activeIndex: 0,
  selected: null,
  centre: null, // if set, only the neighbourhood of this node is visible
  networkId: null, // otherwise, if set, only this network of a multi-network file is visible
  view: "graph",
  k: 1,
  tol: null,
};

const listeners = [() => state.cases.forEach((queryCase) => queryCase.requestPosterior())];
let isRenderScheduled = false;
let isPointerDown = false;

export const onChange = (listener) => listeners.push(listener);

/** Register a listener whose fast request must be sent before the inference requests. */
export const onChangeBeforeInference = (listener) => listeners.unshift(listener);

export function updateState(changes) {
  Object.assign(state, changes);
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  queueMicrotask(() => {
    isRenderScheduled = false;
    if (isPointerDown) return;
    for (const listener of listeners) listener();
  });
}

// Replacing an element during a click or a drag would lose that gesture, so rendering waits until it ends.
// Form controls are exempt: the slider updates live, and a dropdown list swallows the pointerup event.
addEventListener("pointerdown", (event) => (isPointerDown = event.button === 0 && !event.target.closest("input, select")), true);
for (const type of ["pointerup", "pointercancel", "pointermove"]) addEventListener(type, resumeRendering, true);

function resumeRendering(event) {
  if (!isPointerDown || event.buttons) return;
  isPointerDown = false;
  setTimeout(() => updateState()); // after the click event
}

/** A scenario, additional evidence, and the resulting posterior. */
export class Case {
  posterior = null;
  error = "";
  #results = new Map();
  #channel = new RequestChannel("posterior", ({ data = null, error = "" }) => {
    this.posterior = data;
    this.error = error;
    this.#results = new Map(Object.entries(data?.nodes ?? {}));
    updateState();
  });

  /** `evidence` holds [node, observation] pairs. A null observation removes the scenario's. */
  constructor(scenario = null, evidence = []) {
    this.scenario = scenario;
    this.evidence = new Map(evidence);
  }

  get isBusy() {
    return this.#channel.isBusy;
  }

  get letter() {
    return "ABCD"[state.cases.indexOf(this)];
  }

  get query() {
    const targets = state.visibleNodes.length < state.model.nodes.size ? state.visibleNodes : null;
    return { scenario: this.scenario, evidence: Object.fromEntries(this.evidence), targets, tol: state.tol };
  }

  /** Changes whenever the posterior does. */
  get queryKey() {
    return JSON.stringify([state.model.revision, this.query]);
  }

  get observations() {
    const scenarioEvidence = state.model.scenarios.get(this.scenario) ?? [];
    return new Map([...new Map([...scenarioEvidence, ...this.evidence])].filter(([, observation]) => observation !== null));
  }

  getResult(name) {
    return this.#results.get(name);
  }

  requestPosterior() {
    this.#channel.request(this.queryKey, { ...this.query, k: state.k });
  }

  setObservation(name, observation) {
    this.evidence.delete(name);
    if (observation !== null || this.observations.has(name)) this.evidence.set(name, observation);
    updateState();
  }

  /** Observe a state or clear it. With `multiple`, add it to or remove it from the allowed states. */
  toggleState(name, label, multiple) {
    const allowed = getAllowedStates(this.observations.get(name));
    let chosen = allowed.includes(label) ? allowed.filter((other) => other !== label) : [...allowed, label];
    if (!multiple) chosen = allowed.length === 1 && allowed[0] === label ? [] : [label];
    this.setObservation(name, chosen.length > 1 ? chosen : (chosen[0] ?? null));
  }

  resetToScenario(scenario) {
    this.scenario = scenario;
    this.evidence.clear();
    updateState();
  }

  remove() {
    this.#channel.stop();
    const cases = state.cases.filter((other) => other !== this);
    updateState({ cases, activeIndex: Math.max(0, cases.indexOf(getActiveCase())) });
  }
}

export const getActiveCase = () => state.cases[state.activeIndex];

export function getAllowedStates(observation) {
  if (observation == null) return [];
  return Array.isArray(observation) ? observation : typeof observation === "object" ? [] : [observation];
}

/** Show the nodes within two edges of `centre`, or else those of one network, or else all nodes. */
export function showNodes(centre, networkId = state.networkId) {
  const { nodes } = state.model;
  const listNeighbours = (name) => [name, ...nodes.get(name).parents, ...nodes.get(name).children];
  const neighbourhood = centre === null ? null : new Set(listNeighbours(centre).flatMap(listNeighbours));
  const visibleNodes = [...nodes.keys()].filter(
    (name) => neighbourhood?.has(name) ?? (networkId === null || getNetworkId(name) === networkId),
  );
  updateState({ centre, networkId, visibleNodes });
}

/** In a file with several networks, a node is named `<network>.<node>`. */
export const getNetworkId = (name) => (name.includes(".") ? name.slice(0, name.lastIndexOf(".")) : null);
