"""`finebayes check`: validate a model and describe how it was read."""

from pathlib import Path
from textwrap import fill
from typing import Any

import click

from finebayes.cli import comparison, options, terminal
from finebayes.errors import FinebayesError, ModelError
from finebayes.frontend.build import apply_scenario
from finebayes.frontend.evidence import parse_evidence
from finebayes.io import files
from finebayes.network import Network, load
from finebayes.spelling import format_names

_LINE_WIDTH = 100


@click.command("check")
@options.model
@options.reader_options
@click.option(
    "--compare/--no-compare",
    default=True,
    help="Compare the results that an AgenaRisk file stores with ours. [default: compare]",
)
@click.option(
    "--all", "show_all", is_flag=True, help="List every node compared, not only the largest differences."
)
@click.option("--tol", default=3e-3, show_default=True, help="The accuracy of our side of the comparison.")
@click.option("--seconds", default=10.0, show_default=True, help="The time budget of each scenario compared.")
@options.as_json
def command(
    model: Path,
    stored_tables: bool,
    lognormal: str,
    compare: bool,
    show_all: bool,
    tol: float,
    seconds: float,
    as_json: bool,
) -> None:
    """Check MODEL, describe it, and list what was assumed or refused in reading it.

    Exits with 1 if the model has an error, or a node or a scenario that cannot be used.
    """
    network = load(model, stored_tables=stored_tables, lognormal=lognormal)
    report = _build_report(network)
    if not as_json:
        terminal.print_result(_format_report(report))
    if compare and files.get_format(model) == "agenarisk":
        report["comparison"] = []
        for scenario in comparison.compare_scenarios(network, model, tol=tol, seconds=seconds):
            report["comparison"].append(scenario)
            if not as_json:
                terminal.print_result(f"\n{comparison.format_comparison(scenario, show_all=show_all)}")
    if as_json:
        terminal.print_json(report)
    if unusable := [*report["refused"], *report["faulty_scenarios"]]:
        raise ModelError(
            f"{model}: {format_names(unusable)} cannot be used. Queries that do not need them still work."
        )


def _build_report(network: Network) -> dict[str, Any]:
    model = network.model
    categorical_count = sum(network.states(node) is not None for node in network.nodes)
    return {
        "file": model.source,
        "name": model.spec.name,
        "nodes": len(network.nodes),
        "nodes_with_states": categorical_count,
        "arcs": sum(len(network.parents(node)) for node in network.nodes),
        "table_entries": sum(v.table.size for v in model.variables.values() if v.table is not None),
        "data": sum(len(node.data) for node in model.spec.nodes.values()),
        "links": sum(len(variable.sources) for variable in model.variables.values()),
        "constants": list(network.constants),
        "scenarios": list(network.scenarios),
        "robust": dict([model.spec.robust]) if model.spec.robust else None,
        "assumptions": list(network.assumptions),
        "refused": {model.variables[name].node: model.variables[name].refusal for name in model.refused},
        "faulty_scenarios": {
            name: error for name in network.scenarios if (error := _validate_scenario(network, name))
        },
    }


def _validate_scenario(network: Network, scenario: str) -> str:
    """Return the error message of an invalid scenario, or an empty string."""
    try:
        parse_evidence(apply_scenario(network.model, scenario), None, scenario)
    except FinebayesError as error:
        return str(error)
    return ""


def _format_report(report: dict[str, Any]) -> str:
    node_counts = {
        "with states": report["nodes_with_states"],
        "numeric": report["nodes"] - report["nodes_with_states"],
    }
    counts_text = ", ".join(f"{count:,} {kind}" for kind, count in node_counts.items() if count)
    fields = {
        "name": report["name"],
        "nodes": f"{report['nodes']:,} ({counts_text})",
        **{
            key.replace("_", " "): f"{report[key]:,}"
            for key in ("arcs", "table_entries", "data", "links")
            if report[key]
        },
        **{key: format_names(report[key]) for key in ("constants", "scenarios")},
        "robust class": " ".join(f"{kind} = {size:g}" for kind, size in (report["robust"] or {}).items()),
    }
    is_partial = report["refused"] or report["faulty_scenarios"]
    status = "was read in part" if is_partial else "is a valid model"
    lines = [f"{report['file']} {status}.", ""]
    lines.append(terminal.format_table([(key, value) for key, value in fields.items() if value], "<<"))
    for title, messages in (
        ("Assumed", report["assumptions"]),
        ("Refused", [*report["refused"].values(), *report["faulty_scenarios"].values()]),
    ):
        if messages:
            lines += ["", f"{title}:", *map(_format_bullet, messages)]
    return "\n".join(lines)


def _format_bullet(text: str) -> str:
    return fill(
        text,
        _LINE_WIDTH,
        initial_indent="- ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
