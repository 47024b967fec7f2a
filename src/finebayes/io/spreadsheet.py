"""Prevent formula injection when a spreadsheet opens CSV output."""

import re

_FORMULA_START = re.compile(r"(^\s*|[;\t\r\n] *\"?)([=+\-@＝＋－＠])")  # noqa: RUF001
_NUMBER = re.compile(r"\s*[+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\s*")


def escape_formulas(text: str) -> str:
    """Insert an apostrophe before each character that could start a formula. Numbers are unchanged.

    Such characters are also escaped after a semicolon, a tab or a line break, because a spreadsheet
    configured with another delimiter starts a new cell there.
    """
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'\2", text)
