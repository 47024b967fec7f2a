"""Split the lines of a CSV file into records, so that a malformed record affects no other."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from finebayes.batch.headers import HeaderMatcher
from finebayes.errors import EvidenceError

type Record = tuple[int, list[str], str]
"""The number of the record's first line, its cells, and an error message that is empty if it is valid."""

_DELIMITERS = ",;\t|"
DELIMITER_HINT = re.compile(r'"?sep=.?"?\W*')
"""The line that Excel accepts above the header to declare the delimiter."""


def find_header(lines: Sequence[str], matcher: HeaderMatcher) -> tuple[int, str]:
    """Return the line index and the delimiter that yield the most node names."""
    nonblank_indices = [index for index, line in enumerate(lines) if line.strip()]
    if not nonblank_indices:
        raise EvidenceError("The file is empty. Its first line must name the observed nodes.")

    def score_candidate(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = candidate
        cells = [cell.strip().strip('"') for cell in lines[index].split(delimiter)]
        nodes = {matcher.find_node(cell) for cell in cells} - {None}
        return len(nodes), -index, len(cells)

    indices = [i for i in nonblank_indices if not DELIMITER_HINT.fullmatch(lines[i])] or nonblank_indices
    index, delimiter = max(((i, d) for i in indices for d in _DELIMITERS), key=score_candidate)
    # A single column has no delimiter, so a comma is part of the cell.
    return index, delimiter if delimiter in lines[index] else "\t"


def parse_records(
    lines: Iterator[str], delimiter: str, line_number: int, accept_multiline: Callable[[int, list[str]], bool]
) -> Iterator[Record]:
    """Parse `lines`, the first of which is `line_number`.

    An unclosed quotation mark makes the parser consume the lines after it. Therefore only the first line
    of a malformed record is reported, and the others are parsed again. A record that spans several lines
    also counts as malformed unless `accept_multiline(line_number, cells)` is true.
    """
    retry_lines: deque[str] = deque()
    record_lines: list[str] = []

    def track_lines() -> Iterator[str]:
        while line := (retry_lines.popleft() if retry_lines else next(lines, "")):
            record_lines.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(track_lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
                if len(record_lines) > 1 and not accept_multiline(line_number, cells):
                    raise csv.Error("a quoted cell continues past the end of the line")
                yield line_number, cells, ""
                line_number += len(record_lines)
                record_lines.clear()
            return
        except csv.Error as error:
            message = (
                f"Line {line_number:,} is not valid CSV: {error}. "
                "Close each quotation mark, and double any that is inside a quoted cell."
            )
        yield line_number, record_lines[0].rstrip("\r\n").split(delimiter), message
        line_number += 1
        retry_lines.extendleft(reversed(record_lines[1:]))
        record_lines.clear()
