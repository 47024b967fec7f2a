"""Parse localised numbers, which have a decimal point or comma and optional thousands separators."""

import re
from collections.abc import Iterable

from finebayes.errors import EvidenceError

_NUMBER = re.compile(r"\d+(?:[.,'\u00a0\u202f ]\d+)*")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FORMAT_BY_MARK = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(?:[,'\u00a0\u202f ]\d{3})+)(?:\.(\d+))?"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(?:[.'\u00a0\u202f ]\d{3})+)(?:,(\d+))?"),
}


def detect_decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """Return the decimal mark that `cells` imply, or None if no cell depends on it.

    Raise `EvidenceError` if a number such as 1.234 is ambiguous and the other cells do not resolve it.
    """
    detected_marks, ambiguous_number = set(), None
    for cell in cells:
        for number in _NUMBER.findall(cell):
            if _AMBIGUOUS.fullmatch(number):
                ambiguous_number = number
            elif (
                len(marks := [mark for mark, pattern in _FORMAT_BY_MARK.items() if pattern.fullmatch(number)])
                == 1
            ):
                detected_marks.update(marks)
    if len(detected_marks) == 1 and not (
        ambiguous_number and delimiter in detected_marks
    ):  # such a cell may be a typo
        return detected_marks.pop()
    if ambiguous_number is None:
        return None
    if "." in ambiguous_number and delimiter != ";" and not detected_marks:
        return "."
    integer_part, _, fraction = ambiguous_number.replace(",", ".").partition(".")
    raise EvidenceError(
        f"The number {ambiguous_number} could be {integer_part}{fraction} "
        f"or about {round(float(f'{integer_part}.{fraction}'))}. "
        "Specify the decimal mark: --decimal point or --decimal comma."
    )


def normalize_numbers(cell: str, mark: str | None) -> str:
    """Rewrite the numbers in `cell` in Python syntax. A number invalid with `mark` uses the other mark."""

    def normalize_match(number: re.Match[str]) -> str:
        for pattern in (_FORMAT_BY_MARK[mark or "."], *_FORMAT_BY_MARK.values()):
            if parts := pattern.fullmatch(number[0]):
                return re.sub(r"\D", "", parts[1]) + (f".{parts[2]}" if parts[2] else "")
        return number[0]

    return _NUMBER.sub(normalize_match, cell)
