// Export the results of the visible nodes as CSV, with one row per case, node and quantity.

import { createElement } from "./dom.js";
import { formatObservation } from "./format.js";
import { state } from "./state.js";

const COLUMNS = ["case", "scenario", "node", "unit", "finding", "quantity", "value", "low", "high", "converged"];

/** Quote a CSV field. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe. */
function formatField(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

function listQuantities(node, { probs, mean, sd, quantiles, bounds }) {
  const stateQuantities = (node.states ?? []).map((label) => [`P(${label})`, probs[label], bounds?.probs?.[label]]);
  if (!quantiles) return stateQuantities;
  const quantileQuantities = Object.entries(quantiles).map(([level, x]) => [`quantile ${level}`, x, bounds?.quantiles?.[level]]);
  return [...stateQuantities, ["mean", mean, bounds?.mean], ["sd", sd], ...quantileQuantities];
}

function buildRows(queryCase) {
  const { observations, letter, scenario, posterior } = queryCase;
  return state.visibleNodes
    .filter((name) => queryCase.getResult(name))
    .flatMap((name) => {
      const node = state.model.nodes.get(name);
      const observation = observations.has(name) ? formatObservation(observations.get(name)).replace(/^= /, "") : "";
      return listQuantities(node, queryCase.getResult(name)).map(([quantity, value, bounds]) => {
        const numbers = [value, bounds?.[0], bounds?.[1]].map((number) => number && Number(number));
        return [letter, scenario, name, node.unit, observation, quantity, ...numbers, posterior.converged];
      });
    });
}

export function downloadCsv() {
  const lines = [COLUMNS.join(), ...state.cases.flatMap(buildRows).map((row) => row.map(formatField).join())];
  const href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  createElement("a", { href, download: `${state.model.name}.csv` }).click();
  URL.revokeObjectURL(href);
}
