"""Compare the results stored in an AgenaRisk file with those that finebayes computes."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finebayes.cli import terminal
from finebayes.errors import EvidenceError, ModelError, UnsuitedError
from finebayes.frontend.model import Model
from finebayes.io import files
from finebayes.network import Network
from finebayes.queries.infer import infer
from finebayes.results.marginal import Marginal
lazy from finebayes.io.agena.results import StoredResult, read_stored_results

_MAX_ROWS_SHOWN = 8


def compare_scenarios(
    network: Network, path: Path, *, tol: float, seconds: float
) -> Iterator[dict[str, Any]]:
    """Yield a comparison per scenario with stored results, its rows sorted by decreasing difference."""
    unsupported_nodes = _find_unsupported_nodes(network.model)
    for scenario, stored in read_stored_results(files.read_bytes(path)).items():
        targets = [
            node
            for node in stored
            if node not in unsupported_nodes and node not in network.scenarios[scenario]
        ]
        try:
            posterior = infer(network.model, targets=targets, scenario=scenario, tol=tol, seconds=seconds)
        except (ModelError, EvidenceError, UnsuitedError) as error:
            yield {"scenario": scenario, "problem": str(error), "rows": []}
            continue
        rows = [row for node in targets for row in _compare_node(posterior[node], stored[node])]
        rows.sort(key=lambda row: -abs(row["difference"]) if row["difference"] is not None else -math.inf)
        yield {"scenario": scenario, "problem": posterior.report.advice, "rows": rows}


def format_comparison(comparison: dict[str, Any], *, show_all: bool) -> str:
    rows = comparison["rows"]
    shown_rows = rows if show_all else rows[:_MAX_ROWS_SHOWN]
    description = (
        f"the {len(shown_rows)} furthest from ours, of {len(rows)}"
        if len(shown_rows) < len(rows)
        else "beside ours"
    )
    lines = [
        f"Stored results of scenario {comparison['scenario']!r}, {description if rows else 'not compared'}:"
    ]
    if comparison["problem"]:
        lines.append(f"{'Ours are rough too. ' if rows else ''}{comparison['problem']}")
    if rows:
        header = ("node", "quantity", "stored", "ours", "difference")
        lines.append(terminal.format_table([header, *map(_format_row, shown_rows)], "<<>>>"))
    return "\n".join(lines)


def _find_unsupported_nodes(model: Model) -> set[str]:
    """Return the nodes that the reader could not represent, and their descendants."""
    names: set[str] = set()
    for name, variable in model.variables.items():
        if variable.refusal or not names.isdisjoint((*variable.parents, *variable.sources)):
            names.add(name)
    return names


def _compare_node(ours: Marginal, stored: StoredResult) -> Iterator[dict[str, Any]]:
    """Yield rows for a numeric node's mean and sd, or for the state whose probability differs most."""

    def build_row(quantity: str, stored_value: float, value: float, scale: float) -> dict[str, Any]:
        is_finite = math.isfinite(value) and math.isfinite(scale)
        return {
            "node": ours.name,
            "quantity": quantity,
            "stored": stored_value,
            "ours": value if math.isfinite(value) else None,
            "difference": (stored_value - value) / scale if is_finite else None,
        }

    if ours.states is not None:
        pairs = [(s, stored.probabilities.get(s, math.nan), p) for s, p in ours.probs.items()]
        if pairs := [pair for pair in pairs if math.isfinite(pair[1])]:
            state, stored_value, value = max(pairs, key=lambda pair: abs(pair[1] - pair[2]))
            yield build_row(f"P({state})", stored_value, value, 1.0)
    elif (sd := ours.std()) != 0:  # differences are relative to sd, which is 0 for a constant
        for quantity, stored_value, value in (("mean", stored.mean, ours.mean()), ("sd", stored.sd, sd)):
            if math.isfinite(stored_value):
                yield build_row(quantity, stored_value, value, sd)


def _format_row(row: dict[str, Any]) -> tuple[str, ...]:
    if row["difference"] is None:
        difference = "no finite sd"
    elif row["quantity"] == "sd":
        difference = f"{100 * row['difference']:+.1f} %"
    else:
        difference = f"{row['difference']:+.3f}{' sd' * (row['quantity'] == 'mean')}"
    ours = "not finite" if row["ours"] is None else f"{row['ours']:.4g}"
    return row["node"], row["quantity"], f"{row['stored']:.4g}", ours, difference
