"""Error against time on hybrid models, compared with Sobol Monte Carlo, NUTS and the flat scheme."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

import finebayes as fb
from benchmarks import samplers
from benchmarks.hybrid_models import CASES, Case, Reference
from benchmarks.measure import (
    format_comparison,
    format_duration,
    format_ratio,
    format_table,
    import_peer,
    time_call,
)
from benchmarks.page import get_figure_path

TITLE = "Hybrid models: error against time"
ORDER = 10
TOL = 1e-3
TIMEOUT = 1.0
FIGURE = "error-against-time.png"


class Measurement(NamedTuple):
    seconds: float
    error: float
    reached: bool
    """Whether this run meets `TOL`, and so gives the method's time in the table."""


def measure_finebayes(case: Case, reference: Reference, method: str) -> Iterator[Measurement]:
    def run_inference(tol: float) -> tuple[float, bool]:
        timeout = 3 * TIMEOUT if tol == TOL else TIMEOUT
        posterior = fb.Network(case.nodes).infer(
            case.evidence, targets="x", tol=tol, method=method, seconds=timeout
        )
        x = posterior["x"]
        return reference.compute_error(x.mean(), x.std(), x.cdf(reference.points)), posterior.converged

    run_inference(0.5)  # loads the code
    for tol in (1e-1, 1e-2, TOL, 1e-4, 1e-5, 1e-6):
        seconds, (error, converged) = time_call(run_inference, tol)
        if seconds < TIMEOUT / 5:
            seconds = min(seconds, *(time_call(run_inference, tol)[0] for _ in range(2)))
        yield Measurement(seconds, error, tol == TOL and error <= TOL)
        if tol <= TOL and (not converged or seconds > TIMEOUT / 3):
            break


def measure_sobol(case: Case, reference: Reference) -> Iterator[Measurement]:
    def compute_error(count: int, seed: int) -> float:
        return reference.compute_error(
            *samplers.summarize_draws(*samplers.sample_sobol(case.program, count, seed), reference.points)
        )

    for power in range(6, 24):
        times, errors = zip(*(time_call(compute_error, 2**power, seed) for seed in range(3)), strict=True)
        yield Measurement(min(times), median(errors), median(errors) <= TOL)
        if min(times) > TIMEOUT / 3:
            break


def measure_nuts(case: Case, reference: Reference) -> Iterator[Measurement]:
    blocks = []
    for seconds, draws in samplers.iterate_nuts(case.program):
        blocks.append(draws)
        if len(blocks).bit_count() == 1 or seconds > TIMEOUT:
            chain = np.concatenate(blocks)
            error = reference.compute_error(
                *samplers.summarize_draws(chain, np.full(len(chain), 1 / len(chain)), reference.points)
            )
            yield Measurement(seconds, error, error <= TOL)
        if seconds > TIMEOUT:
            break


METHODS = {
    "finebayes": partial(measure_finebayes, method="auto"),
    "flat scheme": partial(measure_finebayes, method="flat"),
    "Sobol": measure_sobol,
    "NUTS": measure_nuts,
}


def plot_curves(curves: dict[str, dict[str, list[Measurement]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, (name, methods) in zip(grid.flat, curves.items(), strict=True):
        for (method, points), marker in zip(methods.items(), "os^v", strict=True):
            times, errors, _ = zip(*points, strict=True)
            axes.loglog(times, np.maximum(errors, 1e-9), marker=marker, markersize=4, label=method)
        axes.axhline(TOL, color="grey", linewidth=0.7, linestyle=":")
        axes.set(title=name, xlabel="seconds", ylabel="error")
        axes.label_outer()
    figure.legend(
        *grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(get_figure_path(FIGURE), dpi=100)


def run() -> str:
    import_peer("numpyro")
    warnings.simplefilter("ignore", fb.ConvergenceWarning)
    curves = {}
    for name, case in CASES.items():
        reference = case.compute_reference()
        curves[name] = {method: list(measure(case, reference)) for method, measure in METHODS.items()}
    plot_curves(curves)

    rows, ratios = [], []
    for name, methods in curves.items():
        own, *others = (next((p for p in points if p.reached), points[-1]) for points in methods.values())
        cells = [format_comparison(p.seconds, own.seconds, p.reached) for p in others]
        rows.append(
            (
                name,
                format_duration(own.seconds) + ("" if own.reached else ", **missed**"),
                f"{own.error:.0e}",
                *cells,
            )
        )
        ratios.append([p.seconds / own.seconds for p in others])
    rows.append(
        (
            "geometric mean",
            "",
            "",
            *(format_ratio(geometric_mean(column)) for column in zip(*ratios, strict=True)),
        )
    )
    return f"""\
![Error against time for four methods on six models](images/{FIGURE})

The error is the largest of those of the mean and the sd, in sds, and of the CDF at three points, against a
closed form or a quadrature. Errors below 1e-9 are drawn at 1e-9. The table gives the time to an error of
{TOL:g}, and our speed-up. ">" marks a method that had not reached that error when it was stopped; the means
take that time as it is.

- **finebayes** and the **flat scheme** are asked for a `tol`, and timed from the formulas to the answer,
  best of three. They must estimate their own error. finebayes rewrites the first four models to closed
  forms, and needs a mesh for the last two.
- **Sobol** is likelihood weighting on scrambled Sobol points, in NumPy and SciPy. It is favoured: it stops
  at the first power of two at which two seeds of three happen to be right.
- **NUTS** is one chain of NumPyro {version("numpyro")}, with {samplers.NUTS_STEPS} steps of warm-up,
  stopped in the same way. Its compilation, which takes seconds, is left out.

{format_table(("Model", "finebayes", "Its error", "Flat scheme", "Sobol", "NUTS"), rows)}"""
