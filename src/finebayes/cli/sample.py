"""`finebayes sample`: joint draws from the posterior."""

import csv
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import click
import numpy as np

from finebayes import atomic
from finebayes.cli import evidence, options, progress, terminal
from finebayes.errors import QueryError
from finebayes.io.spreadsheet import escape_formulas
from finebayes.results.serialization import convert_to_json

CELLS_PER_CHUNK = 500_000


@click.command("sample")
@options.model
@click.option("-n", "--draws", default=1000, show_default=True, help="The number of draws.")
@options.evidence
@options.targets
@options.scenario
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write a CSV file.")
@options.as_json
@options.solver_options
@options.reader_options
@terminal.report_convergence
def command(
    model: Path,
    draws: int,
    evidence_arguments: tuple[str, ...],
    evidence_file: Path | None,
    targets: tuple[str, ...],
    output: Path | None,
    as_json: bool,
    **solver_options: Any,
) -> None:
    """Draw from the joint posterior of MODEL, as CSV with a column for each node.

    \b
    finebayes sample example:project -n 5000 -e survey=doubtful -o draws.csv
    """
    if output and as_json:
        raise click.UsageError("--json writes to standard output. Redirect it with > in place of --output.")
    if output and output.suffix.lower() not in ("", ".csv", ".txt"):
        raise QueryError(
            f"Draws are written as CSV, but the output file is {output}. Use the extension .csv."
        )
    options.check_output_is_not_input(output, model, evidence_file)
    with progress.show_solver_progress("Drawing") as update_progress:
        network = options.load_network(model, options.pop_reader_options(solver_options))
        observations = evidence.collect_evidence(network, evidence_arguments, evidence_file)
        posterior = network.infer(
            observations, targets=targets or None, progress=update_progress, **solver_options
        )
        columns = posterior.sample(draws, seed=solver_options["seed"])
    if as_json:
        terminal.print_json(convert_to_json({name: column.tolist() for name, column in columns.items()}))
    elif output:
        with (
            atomic.replace_file(output) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            _write_csv(columns, draws, file)
    else:
        _write_csv(columns, draws, sys.stdout)


def _write_csv(columns: Mapping[str, np.ndarray], draws: int, file: TextIO) -> None:
    def escape_text(name: str) -> str:
        return escape_formulas(terminal.escape_control_characters(name) if file.isatty() else name)

    def format_cells(column: np.ndarray) -> list[Any]:
        if column.dtype.kind not in "UO":
            return column.tolist()
        escaped_labels = {label: escape_text(label) for label in set(column.tolist())}
        return [escaped_labels[label] for label in column.tolist()]

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape_text, columns))
    chunk_size = 1 + CELLS_PER_CHUNK // len(columns)
    for start in range(0, draws, chunk_size):
        writer.writerows(
            zip(
                *(format_cells(column[start : start + chunk_size]) for column in columns.values()),
                strict=True,
            )
        )
