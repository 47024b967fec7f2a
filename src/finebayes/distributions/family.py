"""The interface that every family of distributions has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any

type Values = Any
"""A float or an array of floats. The arguments of one call broadcast together."""


class Family(ABC):
    """A family of distributions. Methods take its parameters in the order of `parameters`.

    Facts that the algebra needs are formulas over the names of the parameters.
    Methods give NaN where the parameters are invalid; callers silence NumPy's warnings.
    """

    name: str
    parameters: tuple[str, ...]
    integer: bool = False
    support: tuple[str, str] = ("-inf", "inf")
    """The minimum and the maximum value, as formulas."""
    kinks: tuple[str, ...] = ()
    """Where the density is not smooth inside the support, as formulas."""
    constraints: Mapping[str, str] = {}
    """For a parameter, the condition that makes it valid, as a formula."""
    reciprocal: str = ""
    """The keyword that gives the last parameter as its reciprocal, such as `scale` for `rate`."""
    infimum: float = -math.inf
    """A lower bound on the support that holds for all valid parameters."""
    whole_parameters: tuple[str, ...] = ()
    """The parameters that must be whole numbers."""
    zero_spread: tuple[str, str] | None = None
    """The condition under which a draw is a point mass instead of invalid, and its value, as formulas."""
    locations: tuple[str, ...] = ()
    """The parameters that a shift of the value adds to. A positive factor multiplies them too."""
    scales: tuple[str, ...] = ()
    """The other parameters that a positive factor multiplies; `rate` is divided instead."""
    repeated_sum: str = ""
    """If the family is closed under sums: the sum of `count` independent draws, as a formula."""
    has_power_tail: bool = False
    """Whether a tail can fall as a power of x, so that moments may not exist."""

    def __reduce__(self) -> tuple[Any, ...]:
        return get_instance, (type(self),)

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def logpdf(self, x: Values, *parameters: Values) -> Values:
        """Log density; -inf outside the support.

        An integer family gives the log probability, continued smoothly between the integers of
        its support, in `x` and in integer parameters alike: Gauss rules for sums need that.
        """

    @abstractmethod
    def cdf(self, x: Values, *parameters: Values) -> Values:
        """P(X <= x), with a small relative error in the lower tail."""

    @abstractmethod
    def sf(self, x: Values, *parameters: Values) -> Values:
        """P(X > x), with a small relative error in the upper tail."""

    @abstractmethod
    def ppf(self, q: Values, *parameters: Values) -> Values:
        """The smallest x with P(X <= x) >= q."""

    @abstractmethod
    def isf(self, q: Values, *parameters: Values) -> Values:
        """The smallest x with P(X > x) <= q."""

    @abstractmethod
    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        """Roughly the quantile at the normal score z, at the cost of a few array operations.

        It is finite, inside the support, continuous and non-decreasing in z, and continuous in the
        parameters; integer families do not round it. It is exact where that is cheap. Elsewhere
        its true score is within about 1 + |z| / 3 of z, for |z| up to 38.
        """

    def has_smooth_ends(self, *parameters: Values) -> bool:
        """Whether the density is analytic up to each finite end of the support.

        A parameter that is not a constant is None. True for a uniform, an exponential or
        Gamma(2); false for a lognormal or Gamma(2.5). False is always safe.
        """
        return False


@cache
def get_instance[F: Family](family_type: type[F]) -> F:
    """The one instance of a stateless family.

    Families compare by identity, so two that hold different state can never share a cache entry.
    """
    return family_type()
