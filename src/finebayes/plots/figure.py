"""The shared Matplotlib style, and the creation and saving of figures."""

import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from finebayes.atomic import replace_file
from finebayes.errors import QueryError
from finebayes.extras import require_extra

type PlotPath = str | os.PathLike[str] | None

BLUE, ORANGE, GREY, TEXT_COLOUR = "#2166c0", "#c8530a", "#7b8797", "#17202b"
OBSERVED_BACKGROUND = "#fff6dc"
FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp", ".eps")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # dollar signs in a name are literal text
    "text.usetex": False,
    "figure.constrained_layout.w_pad": 0.12,
    "figure.constrained_layout.h_pad": 0.08,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": TEXT_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def check_plot_path(path: PlotPath) -> None:
    """Raise an error if Matplotlib is missing or if the extension of `path` is not a supported format."""
    require_extra("plot", "Plotting")
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise QueryError(f"Cannot save a plot as {path}. Use one of these extensions: {', '.join(FORMATS)}.")


@contextmanager
def create_figure(width: float, height: float, path: PlotPath) -> Iterator[Figure]:
    """Yield a figure of the given size in inches. Save it to `path`, or register it with pyplot if None."""
    check_plot_path(path)
    if path is not None:
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(width, height), layout="constrained")
            yield figure
            with replace_file(path) as temporary_path:
                figure.savefig(temporary_path, dpi=130, format=Path(path).suffix[1:].lower())
        return
    pyplot.close(pyplot.figure())  # load the backend first, or rc_context would revert its settings
    with matplotlib.rc_context(STYLE):
        figure = pyplot.figure(figsize=(width, height), layout="constrained")
        yield figure
    if "inline" in matplotlib.get_backend():
        pyplot.close(figure)  # a notebook would display both the returned figure and the open one


def wrap_label(text: str, width: int, max_lines: int = 1) -> str:
    """Wrap `text` to `width` characters, and truncate it with an ellipsis after `max_lines` lines."""
    wrapped = textwrap.wrap("".join(c if c.isprintable() else " " for c in text), width) or [""]
    return "\n".join(wrapped[:max_lines]) + "…" * (len(wrapped) > max_lines)
