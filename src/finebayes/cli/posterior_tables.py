"""Format the result of `Posterior.to_dict` as text tables."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from finebayes.cli.terminal import format_table
from finebayes.results.display import format_number

type PosteriorDict = Mapping[str, Any]

BIN_COUNT = 16
BAR_WIDTH = 20
MAX_POINT_MASSES = 4
_QUANTILE_LEVELS = ("0.05", "0.5", "0.95")


def format_tables(posterior: PosteriorDict) -> list[str]:
    """Return a table of the numeric nodes and a table of the categorical nodes, omitting an empty one."""
    block_characters = "▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "_.:-=+*#"
    bounds_label = posterior["bounds"] and f"{posterior['bounds']['class']} = {posterior['bounds']['size']:g}"
    numeric_rows: list[Sequence[str]] = []
    state_rows: list[Sequence[str]] = []
    for name, node in posterior["nodes"].items():
        title = f"{name} ({node['unit']})" if node["unit"] else name
        if "mean" in node:
            numeric_rows += _build_numeric_rows(title, node, bounds_label, block_characters)
        if node["kind"] == "states":
            state_rows += _build_state_rows(title, node, block_characters[-1])
    numeric_header = ("node", "mean", "sd", "5%", "median", "95%", "histogram")
    state_header = ("node", "state", "probability", *[f"bounds, {bounds_label}"] * bool(bounds_label), "")
    return [
        format_table([header, *rows], align)
        for header, rows, align in [
            (numeric_header, numeric_rows, "<>>>>><"),
            (state_header, state_rows, "<<><<" if bounds_label else "<<><"),
        ]
        if rows
    ]


def _build_numeric_rows(
    title: str, node: PosteriorDict, bounds_label: str | None, block_characters: str
) -> Iterator[Sequence[str]]:
    sd = float(node["sd"])
    if sd == 0:
        yield title, f"{node['mean']:.10g}", "0", "", "", "", "observed" if node["observed"] else "certain"
        return

    def format_value(value: Any) -> str:
        return _format_number(float(value), sd)

    quantiles = [format_value(node["quantiles"][level]) for level in _QUANTILE_LEVELS]
    yield (
        title,
        format_value(node["mean"]),
        _format_number(sd, sd),
        *quantiles,
        _format_histogram(node, block_characters),
    )
    if bounds_label:
        pairs = [node["bounds"]["mean"], *(node["bounds"]["quantiles"][level] for level in _QUANTILE_LEVELS)]
        for side, side_name in enumerate(("low", "high")):
            mean, *quantile_bounds = (format_value(pair[side]) for pair in pairs)
            yield f"  {side_name}, {bounds_label}", mean, "", *quantile_bounds, ""
    atoms = sorted(node.get("atoms", ()), key=lambda atom: -atom[1])[:MAX_POINT_MASSES]
    for value, p in sorted(atoms, key=lambda atom: float(atom[0])):
        yield *[""] * 6, f"exactly {format_value(value)} with probability {_format_probability(p)}"


def _build_state_rows(title: str, node: PosteriorDict, block: str) -> Iterator[Sequence[str]]:
    for index, (state, p) in enumerate(node["probs"].items()):
        bounds = (
            [" to ".join(map(_format_probability, node["bounds"]["probs"][state]))]
            if "bounds" in node
            else []
        )
        yield title * (index == 0), state, _format_probability(p), *bounds, block * round(BAR_WIDTH * p)


def _format_histogram(node: PosteriorDict, block_characters: str) -> str:
    edges, masses = node["histogram"]["edges"], node["histogram"]["masses"]
    if not any(masses):
        return ""
    max_mass = max(masses)
    bars = "".join(
        block_characters[round((len(block_characters) - 1) * mass / max_mass)] if mass else " "
        for mass in masses
    )
    inset = 0.5 * (node["kind"] == "integer")
    low, high = (
        _format_number(end, edges[-1] - edges[0], 3) for end in (edges[0] + inset, edges[-1] - inset)
    )
    return f"{bars:{BIN_COUNT}}  {low} to {high}"


def _format_number(value: float, spread: float, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits, or more if it is much larger than `spread`."""
    if math.isnan(value):
        return "undefined"
    if 0 < 100 * spread < abs(value) < math.inf:
        return f"{value:,.{min(15, digits - 1 + math.ceil(math.log10(abs(value) / spread)))}g}"
    return format_number(value if abs(value) >= 10**digits else float(f"{value:.{digits}g}"))


def _format_probability(p: float) -> str:
    """Format `p` so that it reads as 0 or 1 only if it has that value."""
    if 0 < p < 1e-3:
        return f"{p:.2e}"
    return ">0.9999" if 0.99995 <= p < 1 - 1e-14 else f"{p:.4f}"
