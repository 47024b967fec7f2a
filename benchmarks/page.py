"""docs/benchmarks.md, as sections that are rewritten one at a time."""

import importlib
import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import ROOT, UnavailableError, time_call

PAGE = ROOT / "docs" / "benchmarks.md"
INTRODUCTION = """\
# Benchmarks

`python -m benchmarks` measures everything on this page and rewrites it; `python -m benchmarks NAME` does one
section. Run it from a clone after `uv sync --group peers`, on Linux or macOS, with nothing else running.
Some sections need a directory of reference networks that is not distributed with finebayes. Without it they
say so and keep their figures.

Times are wall-clock, with one BLAS thread. A speed-up is the other tool's time divided by ours; one below 1
is a loss, and is in **bold**.
"""
_SECTION = re.compile(r"^<!-- section (\w+) (\d+) -->\n(.*?)(?=^<!-- section |\Z)", re.MULTILINE | re.DOTALL)


def run_section(name: str, dry_run: bool) -> None:
    """Measure one section and print it. Unless `dry_run`, also write it to the page."""
    if dry_run:
        os.environ["BENCHMARK_FIGURES"] = tempfile.gettempdir()
    try:
        section = importlib.import_module(f"benchmarks.sections.{name}")
        seconds, body = time_call(section.run)
    except UnavailableError as reason:
        print(f"Skipped {name}: {reason}.\n", file=sys.stderr)
        return
    print(f"## {section.TITLE} ({seconds:.0f} s)\n\n{body}\n", flush=True)
    if not dry_run:
        write_section(name, section.ORDER, section.TITLE, body)


def get_figure_path(name: str) -> Path:
    """Return the output path of an image that the page shows."""
    return Path(os.environ.get("BENCHMARK_FIGURES", PAGE.parent / "images"), name)


def write_section(name: str, order: int, title: str, body: str) -> None:
    old = PAGE.read_text(encoding="utf-8") if PAGE.exists() else ""
    sections = {key: (int(rank), text.strip()) for key, rank, text in _SECTION.findall(old)}
    sections[name] = (
        order,
        f"## {title}\n\n{body.strip()}\n\n`python -m benchmarks {name}`, on {describe_hardware()}.",
    )
    ordered = sorted(sections.items(), key=lambda item: (item[1][0], item[0]))
    parts = [f"<!-- section {key} {rank} -->\n{text}\n" for key, (rank, text) in ordered]
    PAGE.write_text("\n".join([INTRODUCTION, *parts]), encoding="utf-8")


def describe_hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = match[1] if match else platform.machine()
    software = f"{platform.system()}, Python {platform.python_version()}, NumPy {version('numpy')}"
    return f"{os.cpu_count()} cores of {processor} ({software})"
