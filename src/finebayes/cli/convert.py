"""`finebayes convert`: save a model in another format."""

from pathlib import Path

import click

from finebayes.cli import evidence, options, terminal
from finebayes.network import load

SCHEMES = ("kl", "equal_width", "equal_mass")


@click.command("convert")
@options.model
@click.argument("output", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--bins", type=click.IntRange(min=2), help="Discretise each numeric node into this many intervals."
)
@click.option(
    "--scheme",
    type=click.Choice(SCHEMES, case_sensitive=False),
    help="The discretisation scheme. [default: kl]",
)
@options.evidence
@options.reader_options
def command(
    model: Path,
    output: Path,
    bins: int | None,
    scheme: str | None,
    evidence_arguments: tuple[str, ...],
    evidence_file: Path | None,
    stored_tables: bool,
    lognormal: str,
) -> None:
    """Save MODEL as OUTPUT, in the format that the extension names.

    .yaml holds every model. .bif, .xmlbif, .net, .xdsl and .uai hold discrete ones: --bins makes a
    model discrete, and evidence places the intervals to suit its posterior. Add .gz to compress.
    """
    if bins is None and (scheme or evidence_arguments or evidence_file):
        raise click.UsageError(
            "--scheme and evidence apply only to discretisation. Add --bins, or omit them."
        )
    network = load(model, stored_tables=stored_tables, lognormal=lognormal)
    options.check_output_is_not_input(output, model, evidence_file)
    if bins is not None:
        observations = evidence.collect_evidence(network, evidence_arguments, evidence_file)
        network = network.discretize(bins=bins, scheme=scheme or "kl", evidence=observations or None)
    network.save(output)
    terminal.print_note(f"Wrote {output}.")
