"""Run a plan on conditional probabilities and likelihoods of at most 1, with no loss to underflow.

No value or adjoint of such a network exceeds 1. So if the total is above `MIN_SAFE_TOTAL`, any term that
underflowed was negligible, and no scaling is needed. Below it, the sweep must run on logarithms.
"""

from collections.abc import Sequence

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Arithmetic, Plan
from finebayes.contraction.product import Product, build_log_product, build_product

MIN_SAFE_TOTAL = 1e-250
"""Leaves more than 50 decimal orders of magnitude above the underflow threshold of float64."""

LINEAR, LOGARITHMIC = Arithmetic(build_product), Arithmetic(build_log_product, np.zeros)


def compute_values(plan: Plan, tables: Sequence[np.ndarray], *, logs: bool = False) -> list[np.ndarray]:
    """Return every table of the tree; the last is the total. With `logs`, all of them are logarithms."""
    return plan.evaluate(LOGARITHMIC if logs else LINEAR, tables, range(plan.schedule.root_slot + 1))


@np.errstate(divide="ignore", invalid="ignore", under="ignore")
def compute_marginals_from_logs(plan: Plan, log_tables: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """Return the log total, and the targets' concatenated marginals, which are NaN if the total is 0."""
    log_total, *log_masses = plan.evaluate(LOGARITHMIC, log_tables, plan.schedule.output_slots)
    return float(log_total), np.exp(np.minimum(np.concatenate([[], *log_masses]) - log_total, 0.0))


def is_total_positive(plan: Plan, tables: Sequence[np.ndarray]) -> bool:
    """Decide from the pattern of zeros alone, so that underflow cannot change the result."""
    return bool(plan.evaluate(_BOOLEAN, [*map(np.sign, tables)], (plan.schedule.root_slot,))[0])


def _build_boolean_product(first: Scope, second: Scope, result: Scope, sizes: Sequence[int]) -> Product:
    multiply = build_product(first, second, result, sizes)
    return lambda a, b: np.sign(multiply(a, b))


_BOOLEAN = Arithmetic(_build_boolean_product)
