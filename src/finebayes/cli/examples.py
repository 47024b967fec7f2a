"""`finebayes examples`: the models that ship with the package."""

from pathlib import Path

import click

from finebayes import atomic, examples
from finebayes.cli import terminal
from finebayes.errors import FinebayesError
lazy from finebayes.cli import infer


@click.group("examples", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """List, run, show and copy the example models. Any command takes example:NAME as its model."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_examples)


@command.command("list")
def list_examples() -> None:
    """List the examples."""
    rows = [(name, _read_example(name).splitlines()[0].removeprefix("# ")) for name in examples.names()]
    terminal.print_result(terminal.format_table(rows, "<<"))
    terminal.print_note(
        "\nRun one:   finebayes infer example:reliability"
        "\nRead it:   finebayes examples show reliability"
        "\nEdit it:   finebayes examples copy reliability"
    )


@command.command("run", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("infer_options", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def run_example(ctx: click.Context, name: str, infer_options: tuple[str, ...]) -> None:
    """Run `finebayes infer` on an example."""
    with infer.command.make_context(
        "run", [str(examples.path(name)), *infer_options], ctx.parent
    ) as infer_context:
        infer.command.invoke(infer_context)


@command.command("show")
@click.argument("name")
def show_example(name: str) -> None:
    """Print an example's model file."""
    terminal.print_result(_read_example(name).rstrip())


@command.command("copy")
@click.argument("name")
@click.argument("destination", default=".", type=click.Path(path_type=Path))
def copy_example(name: str, destination: Path) -> None:
    """Copy an example to a new file, or into a directory."""
    source = examples.path(name)
    target = destination / source.name if destination.is_dir() else destination
    if target.exists():
        raise FinebayesError(f"{target} already exists. Name another file to copy the example to.")
    atomic.write_file(target, source.read_bytes())
    terminal.print_note(f"Wrote {target}. Run it with: finebayes infer {target}")


def _read_example(name: str) -> str:
    return examples.path(name).read_text(encoding="utf-8")
