"""`finebayes sensitivity`: rank parameters by their effect on a target."""

from pathlib import Path
from typing import Any

import click

from finebayes.cli import evidence, options, progress, terminal
from finebayes.queries.tornado import Sensitivity
from finebayes.results.display import format_number
lazy from finebayes.plots.figure import check_plot_path

KINDS = ("entry", "constant", "input")
CHART_WIDTH = 24


@click.command("sensitivity")
@options.model
@click.option("-t", "--target", required=True, metavar="NODE", help="The node to analyse.")
@click.option("--state", help="Analyse the probability of this state. [default for a number: its mean]")
@click.option("--above", type=float, metavar="X", help="Analyse the probability of exceeding this value.")
@options.evidence
@options.scenario
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="What to vary. [default: all]")
@click.option("--k", default=2.0, show_default=True, help="Vary table entries within this robust factor.")
@click.option("--change", default=0.1, show_default=True, help="Vary constants by this fraction.")
@click.option("--top", default=20, show_default=True, help="The number of parameters to list.")
@options.as_json
@options.plot
@options.tol
@click.option("--seconds", default=60.0, show_default=True, help="The time budget.")
@options.reader_options
@terminal.report_convergence
def command(
    model: Path,
    target: str,
    evidence_arguments: tuple[str, ...],
    evidence_file: Path | None,
    scenario: str | None,
    kinds: tuple[str, ...],
    as_json: bool,
    plot: Path | None,
    **keywords: Any,
) -> None:
    """Rank the table entries, constants and input nodes of MODEL by how far each moves a target.

    \b
    finebayes sensitivity example:project -t late --state true
    """
    if plot:
        check_plot_path(plot)
        options.check_output_is_not_input(plot, model, evidence_file)
    with progress.show_solver_progress("Varying the model"):
        network = options.load_network(model, options.pop_reader_options(keywords))
        observations = evidence.collect_evidence(network, evidence_arguments, evidence_file)
        result = network.sensitivity(
            target, observations, scenario=scenario, kinds=kinds or KINDS, **keywords
        )
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        parts = [
            evidence.describe_evidence(network, scenario, observations),
            f"{result.quantity} = {format_number(result.baseline)}",
        ]
        terminal.print_result("\n\n".join(filter(None, [*parts, _format_tornado(result)])))
        for note in result.notes:
            terminal.print_note(note)
    if plot:
        result.plot(path=plot)


def _format_tornado(result: Sensitivity) -> str:
    if not result.bars:
        return "No table entry, constant or input moves it."
    values = [result.baseline, *(answer for bar in result.bars for answer in bar.answers)]
    low, span = min(values), max(values) - min(values)

    def compute_column(answer: float) -> int:
        return round(CHART_WIDTH * (answer - low) / span) if 0 < span < float("inf") else 0

    def format_bar(answers: tuple[float, float]) -> str:
        baseline_column, (left, right) = compute_column(result.baseline), sorted(map(compute_column, answers))
        return "".join(
            "|" if i == baseline_column else "#" if left <= i <= right else " "
            for i in range(CHART_WIDTH + 1)
        )

    rows = [
        (
            bar.name,
            " to ".join(bar.settings),
            " to ".join(map(format_number, bar.answers)),
            format_bar(bar.answers),
        )
        for bar in result.bars
    ]
    return terminal.format_table([("what", "varied", "answer", ""), *rows], "<<<<")
