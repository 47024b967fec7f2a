"""Load and save models. The file extension selects the format, and a trailing .gz selects gzip."""

import os
import re
import warnings
import zlib
from dataclasses import replace
lazy import gzip

from finebayes.errors import ModelError
from finebayes.frontend.build import build_model
from finebayes.frontend.intervals import TRUNCATION_ASSUMPTION
from finebayes.frontend.model import Model
from finebayes.frontend.spec import ModelSpec
from finebayes.io.options import ReadOptions
from finebayes.io.yaml_model import format_yaml_model, read_yaml_model
lazy from finebayes import atomic
lazy from finebayes.io.agena.reader import read_agenarisk
lazy from finebayes.io.exchange.bif import read_bif
lazy from finebayes.io.exchange.uai import read_uai
lazy from finebayes.io.exchange.xmlbif import read_xmlbif
lazy from finebayes.io.export.writers import export_model
lazy from finebayes.io.genie.reader import read_xdsl
lazy from finebayes.io.hugin import read_net

type FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 100_000_000
"""The limit on the decompressed size. The largest published discrete networks take about 6 MB."""

_FORMAT_BY_EXTENSION = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".uai": "uai",
    ".net": "net",
    ".xdsl": "xdsl",
    ".cmpx": "agenarisk",
    ".json": "agenarisk",
}
_UNSUPPORTED_EXTENSIONS = {
    **dict.fromkeys((".cmp", ".ast"), "in AgenaRisk's old format. Open it in AgenaRisk and save it as .cmpx"),
    **dict.fromkeys((".dne", ".neta"), "a Netica file, which is not supported. Convert it to .xdsl or .net"),
    ".oobn": "a Hugin class, which is not supported. In Hugin, save it as a flat network (.net)",
}


def load_model(path: FilePath, *, stored_tables: bool = False, lognormal: str = "sd") -> Model:
    """Read and validate a model file. `ReadOptions` documents the keyword arguments."""
    options = ReadOptions(stored_tables, lognormal)
    source, file_format = os.fspath(path), get_format(path)
    if description := _UNSUPPORTED_EXTENSIONS.get(_get_extension(path)):
        raise ModelError(f"{source} is {description}.")
    if file_format is None:
        raise ModelError(
            f"Cannot determine the format of {source} from its extension. "
            f"A model file ends in {', '.join(_FORMAT_BY_EXTENSION)}, optionally followed by .gz."
        )
    data = read_bytes(path)
    if not data or data.isspace():
        raise ModelError(f"{source} is empty. Check that the model was saved.")
    if file_format == "yaml":
        return build_model(read_yaml_model(data, source))
    try:
        spec = _import_spec(data, file_format, options)
    except ModelError as error:
        raise ModelError(source + re.sub("^: Line", ", line", f": {error}")) from None
    model = build_model(replace(spec, source=source), lenient=True)
    if model.renormalized or any(each.startswith(TRUNCATION_ASSUMPTION) for each in model.assumptions):
        warnings.warn(
            f"{source}: some formulas can fall outside their nodes' intervals. That mass is removed, as in "
            "the file's own tool. `assumptions` and `finebayes check` name the nodes.",
            stacklevel=3,
        )
    return model


def _import_spec(data: bytes, file_format: str, options: ReadOptions) -> ModelSpec:
    """Run the reader of another tool's format. Only that reader's modules are imported."""
    match file_format:
        case "bif":
            return read_bif(data)
        case "xmlbif":
            return read_xmlbif(data)
        case "uai":
            return read_uai(data)
        case "net":
            return read_net(data)
        case "xdsl":
            return read_xdsl(data)
        case _:
            return read_agenarisk(data, options)


def save_model(model: Model, path: FilePath) -> None:
    """Write a model file. Formats other than YAML need a discrete model, and warn about what they omit."""
    file_format = get_format(path)
    if file_format is None or file_format == "agenarisk":
        writable = [extension for extension, name in _FORMAT_BY_EXTENSION.items() if name != "agenarisk"]
        raise ModelError(
            f"Cannot save a model as {os.fspath(path)}. "
            f"End the name in {', '.join(writable)}, optionally followed by .gz."
        )
    if file_format == "yaml":
        data = format_yaml_model(model.build_savable_spec()).encode()
    else:
        data = export_model(model, file_format).encode()
    atomic.write_file(path, gzip.compress(data, compresslevel=6, mtime=0) if _is_gzipped(path) else data)


def get_format(path: FilePath) -> str | None:
    """Return the name of the format that the extension selects, or None for an unknown extension."""
    return _FORMAT_BY_EXTENSION.get(_get_extension(path))


def read_bytes(path: FilePath) -> bytes:
    """Return a file's decompressed content. Raise `ModelError` if it exceeds `MAX_FILE_BYTES`."""
    chunks, byte_count = [], 0
    try:
        with gzip.open(path) if _is_gzipped(path) else open(path, "rb") as file:
            while byte_count <= MAX_FILE_BYTES and (chunk := file.read(1 << 16)):
                chunks.append(chunk)
                byte_count += len(chunk)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None)
        fix = "Check the path" if cause else "Check that the file is complete and compressed with gzip"
        raise ModelError(f"Cannot read {os.fspath(path)}: {cause or error}. {fix}.") from None
    if byte_count > MAX_FILE_BYTES:
        raise ModelError(
            f"{os.fspath(path)} contains more than {MAX_FILE_BYTES // 1_000_000} MB, the limit for a model "
            "file. Split the model, or replace its largest tables with formulas."
        )
    return b"".join(chunks)


def _get_extension(path: FilePath) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def _is_gzipped(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(".gz")
