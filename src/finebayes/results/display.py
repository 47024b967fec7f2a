"""Format results as tables, for a terminal and for a notebook."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from finebayes.results.bounds import Bounds
    from finebayes.results.marginal import Marginal

type Cell = str | float | None

_MAX_ROWS, _MAX_STATES = 60, 5
"""About as much as fits on one screen, and on one line."""
_LEVELS = (0.05, 0.5, 0.95)
_STATISTICS = ("mean", "sd", "5%", "50%", "95%")


def format_number(x: float) -> str:
    """Format with four significant figures, or with all the integer digits from 1e4 to 1e9."""
    return f"{x:,.0f}" if 1e4 <= abs(x) < 1e9 else f"{x + 0.0:.4g}"


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. `str` shows all of them; `repr` and a notebook show the first 60."""

    columns: tuple[str, ...]
    rows: Sequence[tuple[Cell, ...]]
    caption: str = ""

    def __str__(self) -> str:
        return self._format_text(len(self.rows))

    def __repr__(self) -> str:
        return self._format_text(_MAX_ROWS)

    def _repr_html_(self) -> str:
        alignments = ["right" if numeric else "left" for numeric in self._find_numeric_columns()]

        def format_row(cells: Sequence[str], tag: str) -> str:
            pairs = zip(cells, alignments, strict=True)
            return "".join(
                f'<{tag} style="text-align:{alignment}">{escape(cell)}</{tag}>' for cell, alignment in pairs
            )

        body = "".join(f"<tr>{format_row(cells, 'td')}</tr>" for cells in self._format_cells(_MAX_ROWS))
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._format_notes(_MAX_ROWS))
        head = f"<thead><tr>{format_row(self.columns, 'th')}</tr></thead>"
        # The classes keep MathJax from reading dollar signs in names as mathematics.
        table = f"<table>{head}<tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'

    def _format_text(self, max_rows: int) -> str:
        grid = [self.columns, *self._format_cells(max_rows)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        aligners = [str.rjust if numeric else str.ljust for numeric in self._find_numeric_columns()]
        lines = (
            "  ".join(align(cell, width) for cell, width, align in zip(cells, widths, aligners, strict=True))
            for cells in grid
        )
        return "\n".join([*map(str.rstrip, lines), *self._format_notes(max_rows)])

    def _format_cells(self, max_rows: int) -> list[tuple[str, ...]]:
        return [tuple(map(_format_cell, row)) for row in self.rows[:max_rows]]

    def _find_numeric_columns(self) -> list[bool]:
        return [any(isinstance(row[i], float) for row in self.rows) for i in range(len(self.columns))]

    def _format_notes(self, max_rows: int) -> list[str]:
        hidden_count = len(self.rows) - max_rows
        return [f"... and {hidden_count:,} more rows"] * (hidden_count > 0) + self.caption.splitlines()


def build_summary_table(marginals: Collection[Marginal], caption: str) -> Table:
    """One row for each node, without the columns that no node fills."""
    columns = ("node", *_STATISTICS, "probabilities")
    rows = [
        (
            marginal.name,
            *(_compute_statistics(marginal) if marginal.states is None else [None] * len(_STATISTICS)),
            None if marginal.states is None else format_headline(marginal),
        )
        for marginal in marginals
    ]
    used_columns = [i for i in range(len(columns)) if i == 0 or any(row[i] is not None for row in rows)]
    return Table(
        tuple(columns[i] for i in used_columns),
        [tuple(row[i] for i in used_columns) for row in rows],
        caption,
    )


def build_marginal_table(marginal: Marginal) -> Table:
    if marginal.states is not None:
        return Table((marginal.label, "probability"), list(marginal.probs.items()))
    return Table(("node", *_STATISTICS), [(marginal.label, *_compute_statistics(marginal))], marginal.unit)


def build_bounds_table(bounds: Bounds, caption: str) -> Table:
    marginal = bounds.marginal
    rows: list[tuple[Cell, ...]]
    if marginal.states is not None:
        pairs = bounds.probs
        rows = [(state, pairs[state][0], p, pairs[state][1]) for state, p in marginal.probs.items()]
    else:
        ends = [bounds.mean(), bounds.std(), *map(bounds.ppf, _LEVELS)]
        statistics = zip(_STATISTICS, _compute_statistics(marginal), ends, strict=True)
        rows = [(name, low, value, high) for name, value, (low, high) in statistics]
    return Table((marginal.label, "low", "model", "high"), rows, caption)


def format_headline(marginal: Marginal) -> str:
    """Format the most probable states in their declared order, or the mean and the standard deviation."""
    if marginal.states is None:
        return "mean {}, sd {}".format(*map(format_number, _compute_statistics(marginal)))
    probs = marginal.probs
    top_states = sorted(probs, key=probs.__getitem__, reverse=True)[:_MAX_STATES]
    parts = [f"{state} {format_number(p)}" for state, p in probs.items() if state in top_states]
    return ", ".join(parts + [f"and {len(probs) - len(parts):,} more"] * (len(probs) > len(parts)))


def _compute_statistics(marginal: Marginal) -> list[float]:
    low, median, high = marginal.without_refinement().ppf(_LEVELS).tolist()
    noise = max(min(-low, high), 0.0) * marginal.posterior.tol / 10  # the mean of N(0, 1) should display as 0
    mean, median = (0.0 if abs(x) < noise else x for x in (marginal.mean(), median))
    return [mean, marginal.std(), low, median, high]


def _format_cell(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return cell if cell.isprintable() else repr(cell)[1:-1]
    return format_number(cell)
