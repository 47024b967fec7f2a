"""The interface for reading a file of evidence in blocks, and its Parquet implementation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import polars

from finebayes.batch.columns import Block, encode_column
from finebayes.batch.headers import HeaderMatcher
from finebayes.errors import EvidenceError
from finebayes.frontend.model import Model

PARQUET_SUFFIXES = (".parquet", ".pq")


class TableReader(ABC):
    """An open file of evidence.

    Attributes
    ----------
    node_indices
        The column index of each observed node.
    keep
        The columns to copy to the output: those requested, and each unnamed column that holds data.
    row_count
        An estimate of the number of rows, if there is one.
    warnings
        The assumptions made while reading, for the user to check.
    error
        The error that ended reading before the end of the file. The rows before it are still returned.
    """

    def __init__(self, path: Path, model: Model) -> None:
        self.path, self.model = path, model
        self.headers: list[str] = []
        self.node_indices: dict[str, int] = {}
        self.keep: list[str] = []
        self.row_count: int | None = None
        self.warnings: list[str] = []
        self.error: EvidenceError | None = None

    @abstractmethod
    def read_blocks(self, block_size: int, skip_rows: int) -> Iterator[tuple[Block, dict[str, Any]]]:
        """Yield the rows after the first `skip_rows`, each block with its cells of the `keep` columns."""

    def _bind_columns(self, keep: Sequence[str], unnamed_indices: Sequence[int]) -> None:
        """Match the headers to nodes, and name and keep the unnamed columns that hold data."""
        header_by_folded_name = {header.casefold(): header for header in self.headers}
        keep = [
            name if name in self.headers else header_by_folded_name.get(name.casefold(), name)
            for name in keep
        ]
        self.node_indices = HeaderMatcher(self.model).index_columns(self.headers, [*keep, ""], "--keep {!r}")
        for index in unnamed_indices:
            self.headers[index] = name = f"column_{index + 1}"
            self.keep.append(name)
            self.warnings.append(
                f"Column {index + 1} has no header, so it was copied to the output as {name!r}. "
                "If it holds evidence, give it the name of its node."
            )
        self.keep += [name for name in keep if name and name not in self.keep]


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an error from reading `path` to an `EvidenceError` that names the file."""
    try:
        yield
    except OSError as error:
        raise EvidenceError(f"Cannot read {path}: {error.strerror or error}.") from None
    except EvidenceError as error:
        raise EvidenceError(f"{path}: {error}") from None


class ParquetReader(TableReader):
    def __init__(self, path: Path, model: Model, keep: Sequence[str]) -> None:
        super().__init__(path, model)
        path.open("rb").close()  # raises a clearer error than Polars if the file is unreadable
        self.frame = polars.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        self.headers = self._read_slice(0, 0).columns
        self.row_count = self.frame.select(polars.len()).collect().item()
        self._bind_columns(keep, [index for index, header in enumerate(self.headers) if not header])

    def _read_slice(self, start: int, row_count: int) -> polars.DataFrame:
        try:
            return self.frame.slice(start, row_count).collect()
        except (polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
            raise EvidenceError(f"The file is not valid Parquet: {str(error).splitlines()[0]}") from None

    def read_blocks(self, block_size: int, skip_rows: int) -> Iterator[tuple[Block, dict[str, Any]]]:
        for start in range(skip_rows, self.row_count or 0, block_size):
            with translate_read_errors(self.path):
                series = self._read_slice(start, block_size).get_columns()
            columns = {node: encode_column(series[i].to_list()) for node, i in self.node_indices.items()}
            kept_cells = {name: series[self.headers.index(name)] for name in self.keep}
            yield Block(len(series[0]), columns), kept_cells
