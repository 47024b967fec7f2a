"""The result of a sensitivity analysis."""

from dataclasses import asdict, dataclass
from typing import Any

from finebayes.results.display import Table, format_number
from finebayes.results.serialization import convert_to_json
lazy from finebayes.plots.tornado import plot_tornado


@dataclass(frozen=True)
class Bar:
    """The effect of one parameter or input on the monitored quantity, with all others fixed."""

    kind: str
    """One of "entry" (of a table), "constant" and "input" (a node)."""
    name: str
    settings: tuple[str, str]
    """The two settings that were tried, as text."""
    answers: tuple[float, float]
    """The quantity at each setting."""

    @property
    def swing(self) -> float:
        return abs(self.answers[1] - self.answers[0])


@dataclass(frozen=True, repr=False)
class Sensitivity:
    quantity: str
    """The monitored quantity, such as "mean of cost"."""
    baseline: float
    """Its value in the unchanged model."""
    bars: tuple[Bar, ...]
    """Longest first."""
    notes: tuple[str, ...] = ()
    """The settings that could not be evaluated, or that missed `tol`."""

    def to_dict(self) -> dict[str, Any]:
        """Plain data that strict JSON can hold."""
        return convert_to_json(
            asdict(self) | {"bars": [asdict(bar) | {"swing": bar.swing} for bar in self.bars]}
        )

    def summary(self) -> Table:
        rows = [(bar.name, bar.kind, *bar.settings, *bar.answers, bar.swing) for bar in self.bars]
        caption = "\n".join([f"{self.quantity} = {format_number(self.baseline)}", *self.notes])
        return Table(("name", "kind", "from", "to", "answer from", "answer to", "swing"), rows, caption)

    def plot(self, **options: Any) -> Any:
        """Draw a tornado chart with Matplotlib."""
        return plot_tornado(self, **options)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
