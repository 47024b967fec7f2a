// The body of a node's card. `results` has one marginal per case, or undefined where there is none.

import { createElement, createSvgElement } from "./dom.js";
import { countSignificantDigits, formatObservation, formatNumber, formatPercent, formatRange } from "./format.js";
import { getAllowedStates } from "./state.js";

const MAX_STATE_ROWS = 8;
const ROW_HEIGHT = 19;
const TITLE_HEIGHT = 34;
const SPARKLINE = { width: 200, height: 44 };

const hasStateRows = (node) => node.states && node.states.length <= MAX_STATE_ROWS;

export function computeCardSize(node, caseCount) {
  const body = hasStateRows(node) ? ROW_HEIGHT * node.states.length : SPARKLINE.height + 14 + 16 * caseCount;
  return [204 + 36 * (caseCount - 1), TITLE_HEIGHT + body];
}

export function renderCardBody(node, results, observation) {
  if (hasStateRows(node)) return node.states.map((label) => renderStateRow(label, results, getAllowedStates(observation)));
  if (!results.some(Boolean))
    return observation !== undefined && createElement("p", { class: "value" }, formatObservation(observation));
  return node.states ? renderStateSparkline(node, results) : renderNumericSparkline(results);
}

/** Render one bar per case, with a whisker for its robust bounds. */
export function renderStateBars(label, results) {
  const toPercentage = (p) => `${100 * p}%`;
  const bars = results.map((result, index) => {
    const bounds = result?.bounds?.probs?.[label];
    return createElement(
      "span",
      { class: `track case-${index}` },
      createElement("i", { class: "bar", style: { width: toPercentage(result?.probs?.[label] ?? 0) } }),
      bounds &&
        createElement("i", {
          class: "whisker",
          style: { left: toPercentage(bounds[0]), width: toPercentage(bounds[1] - bounds[0]) },
        }),
    );
  });
  return createElement("span", { class: "tracks" }, bars);
}

function renderStateRow(label, results, allowed) {
  const bounds = results.map((result) => result?.bounds?.probs?.[label]).filter(Boolean);
  return createElement(
    "div",
    {
      class: `state ${allowed.includes(label) ? "chosen" : ""}`,
      title: [label, ...bounds.map((pair) => formatRange(pair, formatPercent))].join("\n"),
      "data-state": label,
    },
    createElement("span", { class: "name" }, label),
    renderStateBars(label, results),
    results.map((result, index) => {
      const p = result?.probs?.[label];
      return createElement("span", { class: `figure case-${index}` }, p === undefined ? "" : formatPercent(p));
    }),
  );
}

function renderSparkline(layers, [first, last], captions) {
  const box = { viewBox: `0 0 ${SPARKLINE.width} ${SPARKLINE.height}`, preserveAspectRatio: "none", class: "sparkline" };
  return [
    createSvgElement(
      "svg",
      box,
      layers.map((layer, index) => createSvgElement("g", { class: `case-${index}` }, layer)),
    ),
    createElement("div", { class: "ends" }, createElement("span", null, first), createElement("span", null, last)),
    captions.map((caption, index) => createElement("div", { class: `caption case-${index}` }, caption)),
  ];
}

const renderStepArea = (xs, ys) =>
  createSvgElement("path", {
    class: "area",
    d: `M${xs[0]} ${SPARKLINE.height}${ys.map((y, i) => `V${y}H${xs[i + 1]}`).join("")}V${SPARKLINE.height}`,
  });

function renderStateSparkline({ states }, results) {
  const probs = results.map((result) => states.map((label) => result?.probs?.[label] ?? 0));
  const maxProbability = Math.max(...probs.flat());
  const xs = [...states, null].map((_, i) => (SPARKLINE.width * i) / states.length);
  const renderMode = (ps) => {
    const modeProbability = Math.max(...ps);
    return (
      modeProbability > 0 && [
        createElement("b", null, states[ps.indexOf(modeProbability)]),
        createElement("span", null, formatPercent(modeProbability)),
      ]
    );
  };
  const layers = probs.map((ps) =>
    renderStepArea(
      xs,
      ps.map((p) => SPARKLINE.height * (1 - p / maxProbability)),
    ),
  );
  return renderSparkline(layers, [states[0], states.at(-1)], probs.map(renderMode));
}

function extractHistogram(result) {
  if (result?.probs) {
    return { edges: [], heights: [], atoms: Object.entries(result.probs).map(([value, p]) => [Number(value), p]) };
  }
  const { edges = [], masses = [] } = result?.histogram ?? {};
  return { edges, heights: masses.map((mass, i) => mass / (edges[i + 1] - edges[i])), atoms: result?.atoms ?? [] };
}

function renderNumericSparkline(results) {
  const histograms = results.map(extractHistogram);
  const values = histograms.flatMap(({ edges, atoms }) => [...edges, ...atoms.map(([value]) => value)]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) return createElement("p", { class: "value" }, `= ${formatNumber(low, 7)}`);
  const scaleX = (value) => 2 + ((SPARKLINE.width - 4) * (value - low)) / (high - low);
  const maxHeight = Math.max(...histograms.flatMap(({ heights }) => heights)) || 1;
  const maxMass = Math.max(...histograms.flatMap(({ atoms }) => atoms.map(([, p]) => p)));
  const layers = histograms.map(({ edges, heights, atoms }, index) => {
    const stems = atoms.map(
      ([value, p]) =>
        `M${scaleX(value) + 2 * index} ${SPARKLINE.height}v${-SPARKLINE.height * (heights.length ? p : p / maxMass)}`,
    );
    const bounds = results[index]?.bounds?.mean?.map((end) => scaleX(Math.min(high, Math.max(low, Number(end)))));
    return [
      heights.length > 0 &&
        renderStepArea(
          edges.map(scaleX),
          heights.map((height) => SPARKLINE.height * (1 - height / maxHeight)),
        ),
      createSvgElement("path", { class: "stem", d: stems.join("") }),
      bounds?.[0] < bounds?.[1] &&
        createSvgElement("path", {
          class: "mean-bounds",
          d: `M${bounds[0]} ${SPARKLINE.height - 8 - 8 * index}v6m0 -3H${bounds[1]}m0 -3v6`,
        }),
    ];
  });
  const is_integer = results.every((result) => !result || result.kind === "integer");
  const ends = (is_integer ? [Math.ceil(low), Math.floor(high)] : [low, high]).map((end) =>
    formatNumber(end, countSignificantDigits(end, high - low, 3)),
  );
  return renderSparkline(
    layers,
    ends,
    results.map((result) => result && renderMoments(result)),
  );
}

function renderMoments({ mean, sd, quantiles, bounds }) {
  if (!Number.isFinite(mean))
    return [
      createElement("span", null, "median ", createElement("b", null, formatNumber(quantiles["0.5"]))),
      createElement("span", null, "no mean"),
    ];
  const digits = countSignificantDigits(mean, Number(sd));
  const spreadText = bounds?.mean
    ? formatRange(bounds.mean, (end) => formatNumber(end, digits - 1))
    : `sd ${formatNumber(sd, 3)}`;
  return [
    createElement("span", null, "mean ", createElement("b", { class: "mean" }, formatNumber(mean, digits))),
    createElement("span", null, spreadText),
  ];
}
