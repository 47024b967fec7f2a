"""Dictionary-encoded columns of evidence."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from finebayes.contraction.rows import group_equal_rows


class Column(NamedTuple):
    """A dictionary-encoded column: row `i` holds `values[codes[i]]`, and None is a missing value."""

    values: list[Any]
    codes: np.ndarray

    def map_values(self, function: Callable[[Any], Any]) -> Column:
        return Column([value if value is None else function(value) for value in self.values], self.codes)


class Block(NamedTuple):
    """Consecutive rows of a table."""

    row_count: int
    columns: Mapping[str, Column]
    """The evidence, by node name."""
    row_errors: Mapping[int, str] = {}
    """The error message of each malformed row, by row index."""


def encode_column(cells: Sequence[Any]) -> Column:
    """Dictionary-encode `cells`, with a single code for all missing values."""
    code_by_value: dict[Any, int] = defaultdict(count().__next__)
    try:
        row_codes = itemgetter(*cells)(code_by_value) if len(cells) > 1 else [code_by_value[c] for c in cells]
    except TypeError:  # lists of states and dicts of weights are unhashable
        cell_by_repr = {repr(cell): cell for cell in cells}
        values, codes = encode_column(list(map(repr, cells))).map_values(cell_by_repr.__getitem__)
    else:
        values = list(code_by_value)
        # NumPy converts a bytearray faster than a tuple of integers.
        codes = np.array(bytearray(row_codes) if len(values) <= 256 else row_codes).astype(np.intp)
    is_missing = [_is_missing(value) for value in values]
    if not any(is_missing):
        return Column(values, codes)
    present_values = [value for value, missing in zip(values, is_missing, strict=True) if not missing]
    new_codes = np.where(is_missing, len(present_values), np.cumsum(np.logical_not(is_missing)) - 1)
    return Column([*present_values, None], new_codes[codes])


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_unique_rows(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct row's first occurrence, in order, and the inverse mapping."""
    error_codes = np.zeros(block.row_count, np.intp)
    error_codes[list(block.row_errors)] = 1 + np.arange(len(block.row_errors))
    columns = [(codes, len(values)) for values, codes in block.columns.values()]
    first_rows, inverse = group_equal_rows(
        [*columns, (error_codes, len(block.row_errors) + 1)], block.row_count
    )
    order = np.argsort(first_rows)
    return first_rows[order], np.argsort(order)[inverse]
