"""The options with which one iteration tabulates its factors."""

from dataclasses import dataclass
from typing import NamedTuple

from finebayes.errors import UnsuitedError
from finebayes.ir.query import Budget


@dataclass
class WorkMeter:
    """Counts the work of projections, which the sizes of the meshes forecast poorly if a formula is steep."""

    remaining: float

    def charge(self, operations: float) -> None:
        self.remaining -= operations
        if self.remaining < 0:
            raise UnsuitedError(
                "A formula of two nodes is too steep for a mesh. Use method='sample', or raise `seconds`."
            )


class TabulationOptions(NamedTuple):
    accuracy: float
    """The error that a row may cause."""
    dirac_width: float
    budget: Budget
    widens_draws: bool
    """Whether narrow draws may be widened, because the iteration only locates the posterior."""
    power: float
    """The exponent of every density. Below 1, it flattens them."""
    meter: WorkMeter | None = None
