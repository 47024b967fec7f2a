"""A regular-expression scanner for the text formats."""

import re

from finebayes.errors import ModelError

_WHITESPACE = re.compile(r"\s*")


def decode_utf8(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise ModelError(f"Line {line_number} is not UTF-8 text. Save the file as UTF-8.") from None


def compile_token(pattern: str) -> re.Pattern[str]:
    """Compile a case-insensitive pattern for `Scanner` that also consumes trailing whitespace."""
    return re.compile(rf"(?:{pattern})\s*+", re.IGNORECASE)


def strip_comments(text: str, literal_or_comment: re.Pattern[str]) -> str:
    """Replace comments with whitespace, preserving line numbers.

    Group 1 of `literal_or_comment` matches text to keep, such as a string that contains a comment marker.
    """
    return literal_or_comment.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


class Scanner:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self._counted_position, self._line_number = 0, 1
        self.accept(_WHITESPACE)

    def is_at_end(self) -> bool:
        return self.position == len(self.text)

    def accept(self, token: re.Pattern[str]) -> re.Match[str] | None:
        """Consume `token` if it matches at the current position."""
        match = token.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, token: re.Pattern[str], expected: str) -> re.Match[str]:
        """Consume `token`, or raise a syntax error that describes it as `expected`."""
        match = self.accept(token)
        if not match:
            raise self.make_syntax_error(expected)
        return match

    def make_syntax_error(self, expected: str) -> ModelError:
        lookahead = " ".join(self.text[self.position : self.position + 40].split())
        actual = repr(lookahead) if lookahead else "the end of the file"
        return ModelError(f"Line {self.get_line_number()}: expected {expected}, but found {actual}.")

    def get_line_number(self) -> int:
        self._line_number += self.text.count("\n", self._counted_position, self.position)
        self._counted_position = self.position
        return self._line_number
