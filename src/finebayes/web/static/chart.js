// The density and CDF charts of one node. `curves` has one entry per case, or undefined where there is none.

import { createSvgElement } from "./dom.js";
import { countSignificantDigits, formatNumber, formatPercent } from "./format.js";

const [WIDTH, HEIGHT] = [380, 150];
const [LEFT, RIGHT, TOP, BOTTOM] = [38, WIDTH - 14, 16, HEIGHT - 20];
const DRAG_PIXELS = 4;

function computeTicks(low, high) {
  const minStep = (high - low) / 7;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function createScale(curves) {
  const availableCurves = curves.filter(Boolean);
  const log = availableCurves.some((curve) => curve.log) && availableCurves.every((curve) => curve.low > 0);
  const [transform, invert] = log ? [Math.log10, (value) => 10 ** value] : [Number, Number];
  const [low, high] = [
    transform(Math.min(...availableCurves.map((curve) => curve.low))),
    transform(Math.max(...availableCurves.map((curve) => curve.high))),
  ];
  const ticks = computeTicks(low, high).filter(
    (tick) => !(log || availableCurves.every((curve) => curve.is_integer)) || Number.isInteger(tick),
  );
  return {
    log,
    ticks: ticks.map(invert),
    x: (value) => LEFT + ((RIGHT - LEFT) * (transform(value) - low)) / (high - low),
    value: (x) => invert(low + ((high - low) * (x - LEFT)) / (RIGHT - LEFT)),
    text: (value) => formatNumber(value, log ? 3 : countSignificantDigits(value, high - low, 3)),
  };
}

const scaleY = (fraction) => BOTTOM - (BOTTOM - TOP) * Math.min(fraction, 1.08);
const formatPoints = (scale, xs, fractions) => xs.map((x, i) => `${scale.x(x).toFixed(1)} ${scaleY(fractions[i]).toFixed(1)}`);

function renderAxes(label, scale, ...layers) {
  const ticks = scale.ticks.map((tick) => [
    createSvgElement("path", { class: "grid", d: `M${scale.x(tick)} ${TOP}V${BOTTOM + 3}` }),
    createSvgElement("text", { x: scale.x(tick), y: HEIGHT - 5 }, scale.text(tick)),
  ]);
  const base = createSvgElement("path", { class: "base", d: `M${LEFT} ${BOTTOM}H${RIGHT}` });
  const note = scale.log && createSvgElement("text", { class: "start", x: LEFT, y: TOP - 5 }, "log scale");
  return createSvgElement(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ticks,
    base,
    note,
    layers,
  );
}

/** A click selects a value and a drag selects a range. `onSelect` receives either as evidence text. */
export function renderDensityChart(curves, onSelect) {
  const scale = createScale(curves);
  const maxHeight = Math.max(...curves.map((curve) => (curve?.density.length ? curve.axis_limits[Number(scale.log)] : 0)));
  const atoms = curves.flatMap((curve) => curve?.atoms ?? []);
  const maxMass = Math.max(...atoms.map(([, p]) => p));
  const layers = curves.map((curve, index) => {
    if (!curve) return null;
    const fractions = curve.density.map((height, i) => (height * (scale.log ? curve.x[i] * Math.LN10 : 1)) / maxHeight);
    const area = `M${scale.x(curve.x[0])} ${BOTTOM}L${formatPoints(scale, curve.x.slice(0, fractions.length), fractions).join("L")}V${BOTTOM}`;
    const stems = curve.atoms.map(([value, p]) => {
      const [x, y] = [scale.x(value) + 3 * index, scaleY(maxHeight ? p : p / maxMass)];
      return [
        createSvgElement("path", { class: "stem", d: `M${x} ${BOTTOM}V${y}` }),
        createSvgElement(
          "circle",
          { cx: x, cy: y, r: 3 },
          createSvgElement("title", null, `${formatNumber(value)}: ${formatPercent(p)}`),
        ),
        (atoms.length <= 6 || p === maxMass) &&
          createSvgElement(
            "text",
            { class: `mass ${curves.length > 1 ? ["end", "start"][index % 2] : ""}`, x, y: y - 6 },
            formatPercent(p),
          ),
      ];
    });
    return createSvgElement(
      "g",
      { class: `case-${index}` },
      fractions.length > 0 && createSvgElement("path", { class: "area", d: area }),
      stems,
    );
  });
  const chart = renderAxes("Density", scale, layers);
  const is_integer = curves.every((curve) => !curve || curve.is_integer);
  return enableSelection(chart, onSelect, (x) => {
    const atom = atoms.find(([value]) => Math.abs(scale.x(value) - x) <= DRAG_PIXELS);
    return String(atom?.[0] ?? (is_integer ? Math.round(scale.value(x)) : scale.text(scale.value(x))));
  });
}

function enableSelection(chart, onSelect, valueAt) {
  const brush = createSvgElement("rect", { class: "brush", y: TOP, height: BOTTOM - TOP });
  const getPointerX = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.min(RIGHT, Math.max(LEFT, ((event.clientX - left) * WIDTH) / width));
  };
  let start = null;
  const getDragRange = (event) => [start, getPointerX(event)].sort((a, b) => a - b);
  chart.classList.add("selectable");
  chart.append(brush);
  chart.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = getPointerX(event);
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    if (start === null) return;
    const [begin, end] = getDragRange(event);
    brush.setAttribute("x", begin);
    brush.setAttribute("width", end - begin);
  });
  chart.addEventListener("pointerup", (event) => {
    if (start === null) return;
    const [begin, end] = getDragRange(event);
    start = null;
    if (end - begin <= DRAG_PIXELS) onSelect(valueAt(begin));
    else if (end === RIGHT) onSelect(`>${valueAt(begin)}`);
    else onSelect(begin === LEFT ? `<${valueAt(end)}` : `${valueAt(begin)}..${valueAt(end)}`);
  });
  return chart;
}

export function renderCdfChart(curves) {
  const scale = createScale(curves);
  const levels = [0, 0.25, 0.5, 0.75, 1].map((fraction) => [
    createSvgElement("path", { class: "grid", d: `M${LEFT} ${scaleY(fraction)}H${RIGHT}` }),
    createSvgElement("text", { class: "end", x: LEFT - 5, y: scaleY(fraction) + 3 }, `${100 * fraction}%`),
  ]);
  const layers = curves.map((curve, index) => {
    if (!curve) return null;
    const [lower, upper] = curve.band?.map((edge) => formatPoints(scale, curve.x, edge)) ?? [];
    return createSvgElement(
      "g",
      { class: `case-${index}` },
      lower && createSvgElement("path", { class: "band", d: `M${[...lower, ...upper.reverse()].join("L")}z` }),
      createSvgElement("path", { class: "line", d: `M${formatPoints(scale, curve.x, curve.cdf).join("L")}` }),
    );
  });
  return renderAxes("Cumulative probability", scale, levels, layers);
}
