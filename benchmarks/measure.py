"""Shared helpers: timing, subprocesses, peer libraries, reference cases and Markdown formatting."""

import gzip
import importlib
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FINEBAYES_COMMAND = (sys.executable, "-m", "finebayes")


class UnavailableError(Exception):
    """A dependency or an input file of a section is missing."""


def get_case_directory(group: str) -> Path:
    directory = ROOT.parent / "shared" / "cases" / group
    if not directory.is_dir():
        raise UnavailableError(f"the reference cases are not beside the checkout (no {directory})")
    return directory


def extract_bif_files() -> Iterator[Path]:
    """Yield each discrete reference network that pyAgrum can read, as a temporary uncompressed file."""
    with tempfile.TemporaryDirectory() as directory:
        for compressed_path in sorted(get_case_directory("discrete").glob("*.bif.gz")):
            path = Path(directory, compressed_path.stem)
            if path.stem != "child":  # pyAgrum rejects this file's state names
                path.write_bytes(gzip.decompress(compressed_path.read_bytes()))
                yield path


def import_peer(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UnavailableError(f"{name} is not installed; `uv sync --group peers` installs it") from None


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def measure_min_time(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum time of `repeats` calls, in seconds."""
    return min(time_call(function)[0] for _ in range(repeats))


def run_in_subprocess(function: Callable[[], Any], timeout: float) -> Any:
    """Call `function` in a forked process. Return None if it exceeds `timeout` seconds or crashes."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


class ResourceUsage(NamedTuple):
    seconds: float
    peak_bytes: float
    """The peak resident memory: at least that of this process, whose peak the child inherits."""


def run_command(*arguments: object) -> ResourceUsage:
    """Run a command, which must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, cwd=ROOT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return ResourceUsage(
        time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    )


def format_duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{_format_number(seconds / size)} {unit}"
    return f"{_format_number(seconds * 1e6)} µs"


def format_ratio(ratio: float) -> str:
    return f"{_format_number(ratio)}×"  # noqa: RUF001


def format_speedup(peer_seconds: float, own_seconds: float, *, at_least: bool = False) -> str:
    """Format the speed-up over a peer, in bold if it is below 1."""
    text = ("> " if at_least else "") + format_ratio(peer_seconds / own_seconds)
    return f"**{text}**" if peer_seconds < own_seconds and not at_least else text


def format_comparison(peer_seconds: float, own_seconds: float, reached: bool) -> str:
    """Format a peer's time and the speed-up. Both are lower bounds unless the peer `reached` its target."""
    speedup = format_speedup(peer_seconds, own_seconds, at_least=not reached)
    return f"{'' if reached else '> '}{format_duration(peer_seconds)}, {speedup}"


def format_megabytes(size: float) -> str:
    return f"{_format_number(size / 1e6)} MB"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _format_number(x: float) -> str:
    """Format to two significant digits, or as an integer if that has more."""
    return f"{x:,.{max(0, 1 - math.floor(math.log10(x))) if 0 < x < math.inf else 0}f}"
