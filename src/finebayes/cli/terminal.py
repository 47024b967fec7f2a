"""Terminal output. Control characters are escaped, so that text from a model stays plain text."""

import functools
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import click

from finebayes.errors import ConvergenceWarning

EXIT_NOT_CONVERGED = 3

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace each control character except the line feed with its backslash escape."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_result(text: str = "") -> None:
    """Print `text` to standard output."""
    click.echo(escape_control_characters(text))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_note(text: str) -> None:
    """Print `text` to standard error."""
    click.echo(escape_control_characters(text), err=True)


def print_warning(text: str) -> None:
    print_note(f"Warning: {text}")


def report_convergence(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command print its warnings after its results, and exit with 3 if it did not converge."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            command(**arguments)
        for text in dict.fromkeys(str(warning.message) for warning in caught):
            print_warning(text)
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            raise click.exceptions.Exit(EXIT_NOT_CONVERGED)

    return run_command


def format_table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Format `rows` as aligned columns. `align` has one `<` (left) or `>` (right) per column."""
    cells = [[escape_control_characters(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(_measure_width, column)) for column in zip(*cells, strict=True)]

    def pad_cell(cell: str, width: int, alignment: str) -> str:
        padding = " " * (width - _measure_width(cell))
        return cell + padding if alignment == "<" else padding + cell

    return "\n".join("  ".join(map(pad_cell, row, widths, align, strict=False)).rstrip() for row in cells)


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide_count - sum(unicodedata.combining(character) > 0 for character in text)
