"""Plot a sensitivity analysis as a tornado chart."""

from typing import TYPE_CHECKING, Any

from finebayes.plots.figure import BLUE, GREY, ORANGE, TEXT_COLOUR, PlotPath, create_figure, wrap_label

if TYPE_CHECKING:
    from finebayes.queries.tornado import Sensitivity


def plot_tornado(sensitivity: Sensitivity, *, path: PlotPath = None) -> Any:
    """Draw one bar per varied parameter and return the figure. Save it if `path` is given."""
    bars, baseline = sensitivity.bars, sensitivity.baseline
    with create_figure(9, 1.5 + 0.36 * max(len(bars), 1), path) as figure:
        axes = figure.subplots()
        for side, (label, colour) in enumerate([("low setting", BLUE), ("high setting", ORANGE)]):
            lengths = [bar.answers[side] - baseline for bar in bars]
            axes.barh(range(len(bars)), lengths, 0.66, left=baseline, color=colour, alpha=0.65, label=label)
        for position, bar in enumerate(bars):
            (left, left_setting), (right, right_setting) = sorted(zip(bar.answers, bar.settings, strict=True))
            annotations = (
                (min(left, baseline), left_setting, -4, "right"),
                (max(right, baseline), right_setting, 4, "left"),
            )
            for x, text, offset, alignment in annotations:
                style: dict[str, Any] = {"ha": alignment, "va": "center", "fontsize": 8, "color": TEXT_COLOUR}
                axes.annotate(
                    wrap_label(text, 16), (x, position), (offset, 0), textcoords="offset points", **style
                )
        axes.axvline(baseline, color=TEXT_COLOUR, linewidth=0.9)
        axes.set_yticks(range(len(bars)), [wrap_label(bar.name, 56, 2) for bar in bars], fontsize=8)
        axes.tick_params(axis="y", length=0)
        axes.use_sticky_edges = False
        axes.margins(x=0.2)
        axes.locator_params(axis="x", nbins=6)
        axes.set(ylim=(max(len(bars), 1) - 0.4, -0.6), xlabel=wrap_label(sensitivity.quantity, 70, 2))
        axes.grid(axis="x", color=GREY, alpha=0.2)
        axes.set_axisbelow(True)
        title = f"{'What moves the' if bars else 'Nothing moves the'} answer from {baseline:.4g}"
        axes.set_title(title, fontweight="bold")
        if bars:
            figure.legend(loc="outside lower right", ncols=2)
    return figure
