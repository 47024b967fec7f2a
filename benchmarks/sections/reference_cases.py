"""The core hybrid reference cases, compared with the flat scheme and Monte Carlo."""

import sys
import warnings
from statistics import geometric_mean
from typing import Any

import numpy as np

import finebayes as fb
from benchmarks.measure import (
    format_comparison,
    format_duration,
    format_ratio,
    format_table,
    get_case_directory,
    import_peer,
    time_call,
)

TITLE = "Hybrid reference cases"
ORDER = 20
TOL = 1e-3
TIMEOUT = 10.0
SAMPLING_TIMEOUT = 2.0


def measure_case(case: dict[str, Any], method: str) -> tuple[float, bool]:
    """Return the seconds from loading to the result, and whether it converged and is within `TOL`."""
    tails = [p for expected in case["expect"].values() for _, p in expected.get("tail", [])]
    options = {
        "targets": list(case["expect"]),
        "tol": TOL,
        "tail": min(tails, default=1e-2),
        "method": method,
    }

    def check_result() -> bool:
        try:
            posterior = fb.load(case["path"]).infer(case.get("evidence"), seconds=TIMEOUT, **options)
        except fb.FinebayesError:
            return False
        return posterior.converged and import_peer("check").worst_error(posterior, case)[0] <= TOL

    first = time_call(check_result)
    return first if first[0] > 0.5 else min(first, time_call(check_result), time_call(check_result))


def run() -> str:
    # The cases come with the modules `check` and `yardstick`.
    sys.path.append(str(get_case_directory("core").parents[1]))
    warnings.simplefilter("ignore", fb.ConvergenceWarning)
    rows, ratios = [], []
    for case in import_peer("check").read_cases("core"):
        finebayes_seconds, is_correct = measure_case(case, "auto")
        with np.errstate(all="ignore"):
            seconds, error = import_peer("yardstick").time_sampler(case, TOL, SAMPLING_TIMEOUT)
        others = [measure_case(case, "flat"), (seconds, error <= TOL)]
        cells = [
            format_comparison(peer_seconds, finebayes_seconds, reached) for peer_seconds, reached in others
        ]
        rows.append(
            (
                case["name"],
                format_duration(finebayes_seconds) + ("" if is_correct else ", **missed**"),
                *cells,
            )
        )
        ratios.append([t / finebayes_seconds for t, _ in others])
    rows.append(
        (
            "geometric mean",
            "",
            *(format_ratio(geometric_mean(column)) for column in zip(*ratios, strict=True)),
        )
    )
    return f"""\
The time from a model file to answers within {TOL:g}, best of three, and our speed-up. Monte Carlo is
likelihood weighting on plain or scrambled Sobol draws, whichever is faster, stopped as soon as two seeds of
three happen to be right. ">" marks a method that had not reached `tol` when it was stopped: the flat scheme
when its next iteration would exceed {TIMEOUT:g} s or the default memory, and Monte Carlo at its first run
over {SAMPLING_TIMEOUT:g} s. The means take that time as it is, so they are lower bounds.

{format_table(("Case", "finebayes", "Flat scheme", "Monte Carlo"), rows)}"""
