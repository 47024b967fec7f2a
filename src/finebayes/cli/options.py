"""The arguments and options that subcommands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from finebayes import examples
from finebayes.cli import terminal
from finebayes.errors import FinebayesError
from finebayes.inference.planner import METHODS
from finebayes.network import Network, load
from finebayes.queries.infer import MEMORY, SECONDS, TAIL, TOL

EXAMPLE_PREFIX = "example:"
_BYTES_PER_UNIT = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


def resolve_model_path(text: str) -> Path:
    """Return the path for a file name or `example:NAME`. A missing file is reported later, by `load`."""
    return examples.path(text.removeprefix(EXAMPLE_PREFIX)) if text.startswith(EXAMPLE_PREFIX) else Path(text)


def parse_memory_size(text: str) -> float:
    """Convert a size such as `500MB` or `2 GB` to bytes."""
    match = re.fullmatch(r"(\d+\.?\d*) *([kmgt])i?b?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size. Give a number and a unit, such as 500MB or 4GB.")
    return float(match[1]) * _BYTES_PER_UNIT[match[2]]


def combine_options[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


model = click.argument("model", callback=lambda ctx, parameter, text: resolve_model_path(text))
reader_options = combine_options(
    click.option(
        "--stored-tables", is_flag=True, help="AgenaRisk: use the ranked tables that the file stores."
    ),
    click.option(
        "--lognormal",
        type=click.Choice(["sd", "variance"]),
        default="sd",
        show_default=True,
        help="AgenaRisk: what LogNormal's second argument is.",
    ),
)
targets = click.option(
    "-t", "--target", "targets", multiple=True, metavar="NODE", help="A node to report. [default: every node]"
)
scenario = click.option("-s", "--scenario", metavar="NAME", help="Start from a scenario of the model.")
evidence = combine_options(
    click.option(
        "-e",
        "--evidence",
        "evidence_arguments",
        multiple=True,
        metavar="NODE=VALUE",
        help="An observation: x=2, x=stormy, 'x>200', x=6..9, x=a,b (one of them) or x=a:1,b:3 (weights).",
    ),
    click.option(
        "-f",
        "--evidence-file",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help="Evidence in YAML or JSON, as NODE: VALUE. Each -e is applied on top.",
    ),
)
tol = click.option("--tol", default=TOL, show_default=True, help="The accuracy to reach.")
tail = click.option(
    "--tail",
    default=TAIL,
    show_default=True,
    help="The smallest tail probability to compute with a relative error of 10 tol.",
)
method = click.option(
    "--method", type=click.Choice(METHODS, case_sensitive=False), default="auto", show_default=True
)
seconds = click.option("--seconds", default=SECONDS, show_default=True, help="The time budget of one answer.")
memory = click.option(
    "--memory",
    default=f"{MEMORY / 1e9:g}GB",
    show_default=True,
    metavar="SIZE",
    callback=lambda ctx, parameter, text: parse_memory_size(text),
    help="The memory budget of one answer.",
)
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The random seed."
)
plot = click.option(
    "--plot", type=click.Path(path_type=Path), metavar="FILE", help="Also save a plot: .png, .svg or .pdf."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Write JSON.")

solver_options = combine_options(tol, tail, method, seconds, memory, seed)
"""The options that are passed to `Network.infer` as keyword arguments."""


def pop_reader_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the `reader_options` from `keywords`, and return them as keyword arguments for `load`."""
    return {name: keywords.pop(name) for name in ("stored_tables", "lognormal")}


def load_network(model: Path, load_options: dict[str, Any]) -> Network:
    """Load a model, and print a note if its reader made assumptions."""
    network = load(model, **load_options)
    if count := len(network.model.spec.assumptions):
        terminal.print_note(
            f"The file was read with {count} assumption{'s' * (count > 1)}; see `finebayes check`."
        )
    return network


def check_output_is_not_input(output: Path | None, *inputs: Path | None) -> None:
    """Raise an error if `output` is the same file as one of `inputs`, under any name."""
    if (
        output
        and output.exists()
        and any(path and path.exists() and output.samefile(path) for path in inputs)
    ):
        raise FinebayesError(f"{output} is an input of this command. Choose another output file.")
