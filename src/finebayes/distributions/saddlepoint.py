"""Log probabilities of very large counts (Loader 2000, "Fast and accurate computation of binomial
probabilities").

The usual formulas subtract terms of size n log n, so they lose a digit for each digit of n.
"""

import numpy as np
from scipy import special

from finebayes.distributions.family import Values
from finebayes.distributions.numerics import LOG_ROOT_TWO_PI, multiply_log

LARGE_COUNT = 1e6
"""Up to this size, the usual formulas are accurate to about 1e-9."""
_MAX_SERIES_RATIO = 0.01


def is_large(*sizes: Values) -> bool:
    return any(np.count_nonzero(size > LARGE_COUNT) for size in sizes)


def compute_log_poisson(count: Values, mean: Values) -> Values:
    """log(mean^count exp(-mean) / count!), for any real count above -1."""
    excess = count - mean
    ratio = excess / (count + mean)
    square = ratio * ratio
    series = excess * ratio + 2 * count * ratio * square * (1 / 3 + square * (1 / 5 + square / 7))
    deviance = np.where(
        np.abs(ratio) < _MAX_SERIES_RATIO, series, count * np.log(np.divide(count, mean)) - excess
    )
    stirling = -deviance - np.log(count) / 2 - LOG_ROOT_TWO_PI - np.divide(1 / 12, count)
    direct = multiply_log(count, np.log(mean)) - mean - special.gammaln(count + 1)
    return np.where(count > LARGE_COUNT / 1000, stirling, direct)


def compute_log_binomial(successes: Values, failures: Values, p: Values) -> Values:
    """The log probability of these counts, as independent Poisson counts given their total."""
    trials = successes + failures
    joint = compute_log_poisson(successes, trials * p) + compute_log_poisson(failures, trials * (1 - p))
    return joint - compute_log_poisson(trials, trials)
