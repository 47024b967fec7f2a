// Format numbers and observations. The server sends "NaN" and "Infinity" as strings.

export function formatNumber(input, digits = 4) {
  const value = Number(input);
  if (Number.isNaN(value)) return "undefined";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "-∞";
  const magnitude = Math.abs(value);
  if (magnitude !== 0 && (magnitude < 1e-3 || magnitude >= 10 ** Math.max(digits, 7))) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return String(magnitude >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** Return the number of significant digits that distinguishes values within `spread` of `centre`. */
export function countSignificantDigits(centre, spread, minDigits = 4) {
  const needed = Math.ceil(Math.log10(Math.abs(centre) / spread)) + minDigits - 2;
  return Number.isFinite(needed) ? Math.min(Math.max(minDigits, needed), 15) : minDigits;
}

/** Format a probability so that it reads as 0% or 100% only if it has that value. */
export function formatPercent(p) {
  if (p === 0 || p > 1 - 1e-14) return `${100 * Math.round(p)}%`;
  if (p < 1e-4) return p.toExponential(1);
  if (p < 0.01) return `${(100 * p).toPrecision(2)}%`;
  return p > 0.9995 ? ">99.9%" : `${(100 * p).toFixed(1)}%`;
}

export const formatRange = ([low, high], formatValue = formatNumber) => `${formatValue(low)} to ${formatValue(high)}`;

export function formatObservation(observation) {
  if (Array.isArray(observation)) return `= ${observation.join(" or ")}`;
  if (typeof observation === "object") {
    return `~ ${Object.entries(observation)
      .map(([state, weight]) => `${state}: ${weight}`)
      .join(", ")}`;
  }
  return /^[<>]/.test(observation) ? String(observation) : `= ${observation}`;
}
