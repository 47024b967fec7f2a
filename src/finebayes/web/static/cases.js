// One row per case, with its scenario, evidence and inference status, followed by errors and warnings.

import { getElement, createChangeDetector, createElement, replaceContent } from "./dom.js";
import { formatObservation, formatNumber } from "./format.js";
import { openNode } from "./inspector.js";
import { getActiveCase, Case, MAX_CASES, onChange, state, updateState } from "./state.js";

function renderStatus({ isBusy, error, posterior }) {
  if (isBusy) return createElement("span", { class: "status busy" }, "working");
  if (error) return createElement("span", { class: "status error" }, "no answer");
  const { method, converged, report } = posterior;
  const accuracy = method === "exact" ? "" : `, error ${formatNumber(posterior.error, 2)}`;
  const time = report.seconds < 1 ? `${formatNumber(1000 * report.seconds, 2)} ms` : `${formatNumber(report.seconds, 2)} s`;
  const text = `${converged ? "" : "not converged: "}${method}${accuracy}, ${time}`;
  const title = `Log evidence ${formatNumber(posterior.log_evidence, 6)}`;
  return createElement("span", { class: `status ${converged ? "success" : "warning"}`, title }, text);
}

function renderChip(queryCase, index, [name, observation]) {
  const open = () => {
    updateState({ activeIndex: index });
    openNode(name);
  };
  const clear = () => queryCase.setObservation(name, null);
  return createElement(
    "span",
    { class: "chip" },
    createElement("button", { onclick: open, "data-key": `open ${index} ${name}` }, `${name} ${formatObservation(observation)}`),
    createElement("button", { onclick: clear, "aria-label": `Clear ${name}`, "data-key": `clear ${index} ${name}` }, "×"),
  );
}

function renderCaseRow(queryCase, index) {
  const renderButton = (key, attributes, text) => createElement("button", { "data-key": `${key} ${index}`, ...attributes }, text);
  const names = [null, ...state.model.scenarios.keys()];
  const selectScenario = (event) => queryCase.resetToScenario(names[event.target.selectedIndex]);
  const activate = () => updateState({ activeIndex: index });
  const compare = () =>
    updateState({ cases: [...state.cases, new Case(queryCase.scenario, queryCase.evidence)], activeIndex: state.cases.length });
  const observations = [...queryCase.observations].reverse(); // newest first, so that it stays visible
  const hasMultipleCases = state.cases.length > 1;
  return createElement(
    "div",
    { class: `case case-${index}` },
    hasMultipleCases &&
      renderButton(
        "activate",
        {
          class: "letter",
          "aria-pressed": String(queryCase === getActiveCase()),
          title: "Enter evidence in this case",
          onclick: activate,
        },
        queryCase.letter,
      ),
    names.length > 1 &&
      createElement(
        "select",
        { "aria-label": `Scenario of case ${queryCase.letter}`, "data-key": `scenario ${index}`, onchange: selectScenario },
        names.map((name) => createElement("option", { selected: name === queryCase.scenario }, name ?? "No scenario")),
      ),
    createElement(
      "span",
      { class: "chips" },
      observations.length
        ? observations.map((entry) => renderChip(queryCase, index, entry))
        : createElement("span", { class: "hint" }, "No evidence. Click a state to observe it, or a node to open it."),
    ),
    observations.length > 1 &&
      renderButton(
        "reset",
        { class: "quiet", onclick: () => queryCase.resetToScenario(null) },
        `Clear all ${observations.length}`,
      ),
    createElement("span", { class: "status-slot" }),
    renderButton(
      "compare",
      { onclick: compare, disabled: state.cases.length >= MAX_CASES, title: "Copy this case, to change and compare" },
      "+ Compare",
    ),
    hasMultipleCases &&
      renderButton(
        "remove",
        { class: "quiet", "aria-label": `Remove case ${queryCase.letter}`, onclick: () => queryCase.remove() },
        "×",
      ),
  );
}

function collectNotices() {
  const staleNote = state.model ? " The results below may be out of date." : "";
  const notices = [
    ["error", state.modelError && state.modelError + staleNote],
    ["error", state.layoutError],
  ];
  for (const message of state.model?.node_errors ?? []) notices.push(["warning", message]);
  for (const queryCase of state.cases) {
    const addCaseLetter = (text) => text && (state.cases.length > 1 ? `${queryCase.letter}: ${text}` : text);
    if (queryCase.error !== state.modelError) notices.push(["error", addCaseLetter(queryCase.error)]);
    const { report, bounds, warnings = [] } = queryCase.posterior ?? {};
    for (const text of [report?.advice, bounds?.note, ...warnings]) notices.push(["warning", addCaseLetter(text)]);
  }
  return notices.filter(([, text]) => text);
}

const rowsChanged = createChangeDetector();
const noticesChanged = createChangeDetector();

onChange(() => {
  const notices = collectNotices();
  if (noticesChanged(...notices.flat())) {
    replaceContent(
      getElement("notices"),
      notices.map(([kind, text]) => createElement("p", { class: kind }, text)),
    );
  }
  // A response updates only the status, because rebuilding a row would close its open dropdown list.
  if (rowsChanged(state.model, state.activeIndex, ...state.cases.map((queryCase) => queryCase.queryKey))) {
    replaceContent(getElement("cases"), state.cases.map(renderCaseRow));
  }
  getElement("cases")
    .querySelectorAll(".status-slot")
    .forEach((slot, index) => replaceContent(slot, renderStatus(state.cases[index])));
  document.body.setAttribute(
    "aria-busy",
    state.cases.some((queryCase) => queryCase.isBusy),
  );
});
