// The editors for one node's observation in the active case. An editor creates its inputs once, and
// overwrites their text only when the observation is changed elsewhere, so a response never disturbs typing.

import { renderStateBars } from "./card.js";
import { createChangeDetector, createElement, replaceContent } from "./dom.js";
import { NumberInput } from "./number-input.js";
import { getActiveCase, getAllowedStates } from "./state.js";
import { renderCaseHeaders, renderStateCells } from "./table.js";

class Editor {
  #observationChanged = createChangeDetector();

  constructor(name) {
    this.name = name;
    this.clearButton = createElement("button", { type: "button", onclick: () => this.#clear() }, "Clear");
  }

  /** Apply an observation that the inputs already show. */
  submit(observation) {
    this.#observationChanged(JSON.stringify(observation));
    getActiveCase().setObservation(this.name, observation);
  }

  render(observation = null) {
    if (this.#observationChanged(JSON.stringify(observation))) this.fillInputs(observation);
  }

  #clear() {
    this.fillInputs(null);
    this.submit(null);
  }
}

/** Edits a value or a range. The server parses the text, and rejects it if it is invalid. */
export class ValueEditor extends Editor {
  #input = createElement("input", { placeholder: "2.5   or   >200   or   6..9", "aria-label": "Evidence", autocomplete: "off" });

  constructor(name) {
    super(name);
    const onsubmit = (event) => {
      event.preventDefault();
      this.submit(this.#input.value.trim() || null);
    };
    this.element = createElement(
      "form",
      { onsubmit },
      this.#input,
      createElement("button", { class: "primary" }, "Observe"),
      this.clearButton,
    );
  }

  fillInputs(observation) {
    this.#input.value = typeof observation === "object" ? "" : observation;
  }
}

/** Edits the allowed states with checkboxes, or likelihood weights, where a blank weight means 1. */
export class StateEditor extends Editor {
  #resultsChanged = createChangeDetector();
  #rows;

  constructor(name, states) {
    super(name);
    this.#rows = states.map((label) => this.#createRow(label));
    const header = createElement(
      "tr",
      null,
      createElement("th", { colspan: 2 }, "State"),
      renderCaseHeaders(),
      createElement("th", null, "Weight"),
    );
    const hint = createElement("p", { class: "hint" }, "Tick the possible states, or enter a likelihood weight for each state.");
    this.element = createElement(
      "div",
      null,
      createElement(
        "table",
        { class: "states" },
        header,
        this.#rows.map((row) => row.element),
      ),
      this.#rows.map((row) => row.weight.message),
      createElement("div", { class: "row" }, hint, this.clearButton),
    );
  }

  #createRow(label) {
    const checkbox = createElement("input", {
      type: "checkbox",
      onchange: () => getActiveCase().toggleState(this.name, label, true),
    });
    const weight = new NumberInput(
      `Weight of ${label}`,
      { class: "weight", placeholder: 1, onchange: () => this.#submitWeights() },
      0,
    );
    const bars = createElement("td");
    const header = createElement("th", { scope: "row" }, createElement("label", null, checkbox, label));
    const element = createElement("tr", null, header, bars, createElement("td", null, weight.element));
    return { label, checkbox, weight, bars, element, resultCells: [] };
  }

  #submitWeights() {
    const weights = this.#rows.map(({ label, weight }) => ({ label, ...weight.parse() }));
    if (weights.some(({ error }) => error)) return;
    const isBlank = weights.every(({ value }) => value === null);
    for (const { checkbox } of this.#rows) checkbox.checked = false;
    this.submit(isBlank ? null : Object.fromEntries(weights.map(({ label, value }) => [label, value ?? 1])));
  }

  fillInputs(observation) {
    const weights = isWeights(observation) ? new Map(Object.entries(observation)) : null;
    for (const { label, checkbox, weight } of this.#rows) {
      checkbox.checked = getAllowedStates(observation).includes(label);
      weight.setValue(weights && (weights.get(label) ?? 0));
    }
  }

  render(observation, results) {
    super.render(observation);
    if (!this.#resultsChanged(...results)) return;
    for (const row of this.#rows) {
      replaceContent(row.bars, renderStateBars(row.label, results));
      for (const cell of row.resultCells) cell.remove();
      row.resultCells = renderStateCells(row.label, results);
      row.bars.after(...row.resultCells);
    }
  }
}

const isWeights = (observation) => observation !== null && typeof observation === "object" && !Array.isArray(observation);
