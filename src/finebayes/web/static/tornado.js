// The sensitivity analysis of one node, as a tornado chart. It is computed only while its panel is open.

import { RequestChannel } from "./api.js";
import { createElement, replaceContent } from "./dom.js";
import { countSignificantDigits, formatNumber, formatRange } from "./format.js";
import { getActiveCase, state, updateState } from "./state.js";

function renderChart({ quantity, baseline, bars, notes }) {
  const values = [baseline, ...bars.flatMap((bar) => bar.answers)].filter(Number.isFinite);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const toPercentage = (length) => `${(100 * length) / (high - low || 1)}%`;
  const formatValue = (value) => formatNumber(value, countSignificantDigits(baseline, high - low));
  const renderHalfBar = (answer, side) =>
    createElement("i", {
      class: side,
      style: { left: toPercentage(Math.min(answer, baseline) - low), width: toPercentage(Math.abs(answer - baseline)) },
    });
  const renderRow = ({ name, settings, answers }) =>
    createElement(
      "li",
      { title: `${name}\n${settings[0]} gives ${formatValue(answers[0])}\n${settings[1]} gives ${formatValue(answers[1])}` },
      createElement(
        "div",
        { class: "row" },
        createElement("span", null, name),
        createElement("small", null, formatRange(settings, String)),
      ),
      createElement(
        "div",
        { class: "row" },
        createElement(
          "span",
          { class: "swing" },
          renderHalfBar(answers[0], "lowered"),
          renderHalfBar(answers[1], "raised"),
          createElement("i", { class: "baseline", style: { left: toPercentage(baseline - low) } }),
        ),
        createElement("small", { class: "answers" }, formatRange(answers, formatValue)),
      ),
    );
  return [
    createElement(
      "p",
      null,
      `${quantity}${state.cases.length > 1 ? `, in case ${getActiveCase().letter}` : ""}: `,
      createElement("b", null, formatValue(baseline)),
    ),
    bars.length
      ? [
          createElement(
            "p",
            { class: "key" },
            createElement("i", { class: "lowered" }),
            "low setting",
            createElement("i", { class: "raised" }),
            "high setting",
          ),
          createElement("ol", null, bars.map(renderRow)),
        ]
      : createElement("p", { class: "hint" }, "No table entry, constant or input moves this answer."),
    notes.map((note) => createElement("p", { class: "hint" }, note)),
  ];
}

export class Tornado {
  #chart = createElement("div", { class: "tornado" });
  #stateSelect = createElement("select", { "aria-label": "State to explain", onchange: () => updateState() });
  #channel = new RequestChannel("sensitivity", ({ data, error }) =>
    replaceContent(this.#chart, error ? createElement("p", { class: "error" }, error) : renderChart(data)),
  );
  element = createElement(
    "details",
    { ontoggle: () => updateState() },
    createElement("summary", null, "What moves it most"),
    this.#stateSelect,
    this.#chart,
  );

  reset(node) {
    this.#channel.stop();
    this.#stateSelect.hidden = !node?.states;
    replaceContent(
      this.#stateSelect,
      (node?.states ?? []).map((label) => createElement("option", { value: label, selected: label === "true" }, label)),
    );
  }

  /** Analyse the probability of the selected state, or of exceeding `above`, or else the mean. */
  render(node, above) {
    if (!this.element.open) return this.#channel.stop();
    const subject = node.states ? { state: this.#stateSelect.value } : { above };
    const body = { ...getActiveCase().query, ...subject, node: node.name, k: state.k };
    this.#channel.request(JSON.stringify([getActiveCase().queryKey, subject]), body);
    if (this.#channel.isBusy) replaceContent(this.#chart, createElement("p", { class: "status busy" }, "working"));
  }
}
