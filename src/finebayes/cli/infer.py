"""`finebayes infer`: the posterior of each node."""

import warnings
from pathlib import Path
from typing import Any

import click

from finebayes.cli import evidence, options, posterior_tables, progress, terminal
from finebayes.results.posterior import Posterior
lazy from finebayes.inference.explain import QueryPlan
lazy from finebayes.plots.figure import check_plot_path
lazy from finebayes.queries.infer import plan_query
lazy from finebayes.results.plan import format_plan, serialize_plan


@click.command("infer")
@options.model
@options.evidence
@options.targets
@options.scenario
@click.option("--k", type=float, help="Add robust bounds, for a model that may be off by this factor.")
@click.option(
    "--contamination", type=float, metavar="EPS", help="Add bounds for this contamination fraction."
)
@click.option("--variation", type=float, metavar="EPS", help="Add bounds for this total variation.")
@click.option("--bounded", type=float, metavar="K", help="Add bounds for a density within this factor.")
@options.as_json
@options.plot
@click.option("--mesh", is_flag=True, help="Draw the mesh in the plot.")
@click.option("--report", is_flag=True, help="Also give the number of states that each node had.")
@click.option("--plan", is_flag=True, help="Show the passes, engines and estimated cost, and do not solve.")
@options.solver_options
@options.reader_options
@terminal.report_convergence
def command(
    model: Path,
    evidence_arguments: tuple[str, ...],
    evidence_file: Path | None,
    targets: tuple[str, ...],
    scenario: str | None,
    as_json: bool,
    plot: Path | None,
    mesh: bool,
    report: bool,
    plan: bool,
    **solver_options: Any,
) -> None:
    """Give the posterior of each node of MODEL, a file or example:NAME.

    \b
    finebayes infer example:diagnosis -e temperature=82 -e 'vibration>5' --k 2
    """
    robust_options = {
        name: solver_options.pop(name) for name in ("k", "contamination", "variation", "bounded")
    }
    if mesh and not plot:
        raise click.UsageError("--mesh draws on a plot. Add --plot FILE, or choose the method with --method.")
    if plot and plan:
        raise click.UsageError("--plan computes no posterior for --plot to draw. Remove one of the two.")
    if plot:
        check_plot_path(plot)
        options.check_output_is_not_input(plot, model, evidence_file)
    network = options.load_network(model, options.pop_reader_options(solver_options))
    observations = evidence.collect_evidence(network, evidence_arguments, evidence_file)
    solver_options |= {"targets": targets or None, "scenario": scenario}
    if plan:
        _print_plan(plan_query(network.model, observations, **solver_options), as_json)
        return
    with progress.show_solver_progress("Solving") as update_progress:
        posterior = network.infer(observations, progress=update_progress, **solver_options)
        result = (
            posterior.to_dict(**robust_options)
            if as_json
            else posterior.to_dict(bins=posterior_tables.BIN_COUNT, **robust_options)
        )
    if as_json:
        terminal.print_json(result)
    else:
        parts = [
            evidence.describe_evidence(network, scenario, observations),
            *posterior_tables.format_tables(result),
        ]
        terminal.print_result(
            "\n\n".join(
                filter(
                    None,
                    [*parts, _format_state_counts(posterior) if report else "", _format_status(posterior)],
                )
            )
        )
    if result["bounds"] and result["bounds"]["note"]:
        warnings.warn(result["bounds"]["note"], stacklevel=1)
    if plot:
        posterior.plot(path=plot, mesh=mesh, **robust_options)


def _print_plan(plan: QueryPlan, as_json: bool) -> None:
    if as_json:
        terminal.print_json(serialize_plan(plan))
    else:
        terminal.print_result(format_plan(plan))


def _format_status(posterior: Posterior) -> str:
    summary = str(posterior.report).partition("\n")[0]
    log_evidence = (
        f" Log evidence {posterior.log_evidence:.6g}." if abs(posterior.log_evidence) > 1e-12 else ""
    )
    return f"{'Converged' if posterior.converged else 'NOT CONVERGED'}: {summary}.{log_evidence}"


def _format_state_counts(posterior: Posterior) -> str:
    rows = [(name, f"{count:,}") for name, count in posterior.report.states.items()]
    table = (
        terminal.format_table([("node", "states in the last round"), *rows], "<>") + "\n\n" if rows else ""
    )
    return f"{table}Solved in {posterior.report.seconds:.3g} s."
