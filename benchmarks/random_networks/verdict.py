"""Run a random case through finebayes and compare the result with its reference."""

import time
import warnings
from dataclasses import dataclass

from .reference import get_reference, iterate_errors

BLOCK_COUNTS = (2, 16, 128)
"""Blocks of Sobol points per replicate. More are used while the sampling error could change the verdict."""


@dataclass(frozen=True)
class Verdict:
    status: str
    """If converged: "pass" within `tol`, else "WRONG". If not: "unsure" within `tol`, else "short".

    A `FinebayesError` gives "refused", and any other exception gives "crash".
    """
    method: str = ""
    seconds: float = 0.0
    detail: str = ""


def check_case(case, *, tol, cache=None, **options):
    import finebayes as fb

    start = time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fb.ConvergenceWarning)
            posterior = fb.Network(case.nodes).infer(case.evidence, targets=case.targets, tol=tol, **options)
        seconds = time.perf_counter() - start
        for block_count in BLOCK_COUNTS:
            errors = list(iterate_errors(posterior, get_reference(case, block_count, cache)))
            min_error, _, label = max(errors)
            if max(error[1] for error in errors) <= tol or not posterior.converged:
                break
    except fb.FinebayesError as error:
        return Verdict("refused", detail=str(error))
    except Exception as error:
        return Verdict("crash", detail=f"{type(error).__name__}: {error}")
    statuses = ("pass", "WRONG") if posterior.converged else ("unsure", "short")
    detail = f"claimed {posterior.error:.1e}" + (
        f", off by at least {min_error:.1e} at {label}" if min_error else ""
    )
    return Verdict(statuses[min_error > tol], posterior.method, seconds, detail)
