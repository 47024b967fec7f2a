"""The entry point of the `finebayes` command."""

import importlib
import io
import sys
import warnings
from typing import Any

import click

from finebayes.cli import terminal
from finebayes.errors import FinebayesError

SUBCOMMANDS = {
    "infer": "Give the posterior of each node.",
    "serve": "Explore a model on a live page.",
    "sensitivity": "Rank what moves an answer most.",
    "sample": "Draw from the joint posterior.",
    "batch": "Answer each row of a table of evidence.",
    "check": "Check a model and describe it.",
    "convert": "Save a model in another format.",
    "examples": "List, run, show and copy the example models.",
}
EXIT_INTERRUPTED = 130


class LazyGroup(click.Group):
    """A command group that imports a subcommand's module only when that subcommand runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"finebayes.cli.{name}").command if name in SUBCOMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUBCOMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        """Run a subcommand, and print its errors and warnings to standard error without a traceback."""
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: terminal.print_warning(str(message))
                return super().invoke(ctx)
        except FinebayesError as error:
            raise click.ClickException(terminal.escape_control_characters(str(error))) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Lower --memory, or request fewer targets.") from None
        except KeyboardInterrupt:
            terminal.print_note("\nInterrupted.")
            ctx.exit(EXIT_INTERRUPTED)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Try:  finebayes infer example:reliability",
)
@click.version_option(package_name="finebayes")
def main() -> None:
    """Posteriors of Bayesian networks with discrete and continuous nodes, to a stated accuracy."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
