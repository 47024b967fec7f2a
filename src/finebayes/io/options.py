"""Options that control how a model file is interpreted."""

from dataclasses import dataclass

from finebayes.errors import QueryError


@dataclass(frozen=True)
class ReadOptions:
    """Options of the AgenaRisk reader. The other readers have none."""

    stored_tables: bool = False
    """Whether to use the tables that the file stores for ranked nodes instead of their expressions."""
    lognormal: str = "sd"
    """The meaning of LogNormal's second argument: the "sd" or the "variance" of the logarithm."""

    def __post_init__(self) -> None:
        if self.lognormal not in ("sd", "variance"):
            raise QueryError(f"lognormal is {self.lognormal!r}. Choose 'sd' or 'variance'.")
