"""Draw one node's posterior on one pair of axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
lazy from matplotlib import ticker

from finebayes.plots.curve import Curve
from finebayes.plots.figure import BLUE, GREY, OBSERVED_BACKGROUND, ORANGE, TEXT_COLOUR, wrap_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from finebayes.results.marginal import Marginal
    from finebayes.results.posterior import Posterior

MAX_LABELLED_STATES = 12
MAX_LABELLED_MASSES = 6


def draw_caption(figure: Figure, posterior: Posterior, robust: dict[str, Any], note: str = "") -> None:
    """Add a caption with the method, the error estimate, the convergence status and the robust class."""
    accuracy = f"Method {posterior.method}, error {posterior.error:.1g}."
    parts = [
        "NOT CONVERGED." * (not posterior.converged),
        "Exact." if posterior.method == "exact" else accuracy,
    ]
    parts += [f"Robust bounds for {name} = {size:g}." for name, size in robust.items()]
    text = " ".join(filter(None, [*parts, note]))
    figure.supxlabel(text, x=0.01, ha="left", fontsize=8, color=GREY if posterior.converged else ORANGE)


def draw_legend(figure: Figure) -> None:
    """Add one legend for the whole figure, with each distinct label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure.legend(handles.values(), handles, loc="outside upper right", ncols=len(handles))


def draw_title(axes: Axes, marginal: Marginal, title: str) -> None:
    axes.set_title(wrap_label(title + " (observed)" * marginal.observed, 28, 2), fontweight="bold")
    if marginal.observed:
        axes.set_facecolor(OBSERVED_BACKGROUND)


def draw_states(
    axes: Axes, marginal: Marginal, bounds: Any, max_labelled_states: int = MAX_LABELLED_STATES
) -> None:
    """Draw a bar per state, with whiskers for `bounds`.

    Above `max_labelled_states` states, the bars are vertical and only five are labelled.
    """
    states, probs = list(marginal.probs), np.array(list(marginal.probs.values()))
    positions = np.arange(len(states))
    low, high = np.array([bounds.probs[state] for state in states]).T if bounds else (probs, probs)
    if len(states) > max_labelled_states:
        axes.bar(positions, probs, color=BLUE, alpha=0.6)
        if bounds:
            axes.vlines(positions, low, high, color=TEXT_COLOUR, linewidth=0.8)
        labelled_indices = np.linspace(0, len(states) - 1, 5).round().astype(int)
        axes.set_xticks(
            labelled_indices, [wrap_label(states[i], 14) for i in labelled_indices], rotation=25, ha="right"
        )
        axes.set_ylim(bottom=0)
        return
    axes.barh(positions, probs, height=0.7, color=BLUE, alpha=0.6)
    if bounds:
        axes.errorbar(
            low,
            positions,
            xerr=(0 * low, (high - low).clip(0)),
            fmt="none",
            color=TEXT_COLOUR,
            lw=0.8,
            capsize=2.5,
        )
    for position, p, end in zip(positions, probs, high, strict=True):
        axes.annotate(
            _format_percent(p), (end, position), (4, 0), textcoords="offset points", va="center", fontsize=8
        )
    axes.set_yticks(positions, [wrap_label(state, 18, 1 + (len(states) <= 5)) for state in states])
    axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
    padding = max(0, 4 - len(states)) / 2
    axes.set(xlim=(0, 1.22), ylim=(len(states) - 0.5 + padding, -0.5 - padding))
    axes.spines["bottom"].set_bounds(0, 1)
    axes.tick_params(axis="y", length=0)


def draw_density(axes: Axes, marginal: Marginal, curve: Curve, bounds: Any, *, mesh: bool) -> None:
    """Draw the density as a filled area, and point masses as stems on a separate probability axis."""
    if curve.density.size:
        heights = curve.compute_heights(log=curve.use_log_axis)
        axes.fill_between(curve.x, heights, color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(curve.x, heights, color=BLUE, linewidth=1.4)
        axes.set(
            ylim=(0, 1.15 * curve.compute_axis_limit(log=curve.use_log_axis)),
            ylabel="density" + " per decade" * curve.use_log_axis,
        )
    if curve.atom_values.size:
        _draw_masses(axes, curve)
    low, high = bounds.mean() if bounds else (np.nan, np.nan)
    if np.isfinite([low, high]).all() and low < high:
        axes.axvspan(low, high, color=GREY, alpha=0.2, linewidth=0, label="bounds on the mean", zorder=0)
    if curve.atom_values.size != 1 or curve.density.size:
        axes.axvline(marginal.mean(), color=TEXT_COLOUR, linewidth=0.8, linestyle="--", label="mean")
    _configure_x_axis(axes, marginal, curve, mesh=mesh)


def _draw_masses(axes: Axes, curve: Curve) -> None:
    stems, colour = (axes.twinx(), ORANGE) if curve.density.size else (axes, BLUE)
    stems.vlines(curve.atom_values, 0, curve.atom_masses, color=colour, linewidth=1.6)
    size = 4.5 if len(curve.atom_values) < 40 else 2
    stems.plot(curve.atom_values, curve.atom_masses, "o", color=colour, markersize=size, clip_on=False)
    if len(curve.atom_values) <= MAX_LABELLED_MASSES:
        for value, p in zip(curve.atom_values, curve.atom_masses, strict=True):
            text = _format_percent(p) if p < 1 - 1e-9 else f"= {value:.7g}"
            background = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
            stems.annotate(
                text,
                (value, p),
                (0, 6),
                textcoords="offset points",
                ha="center",
                color=colour,
                bbox=background,
            )
    if curve.density.size:
        stems.set(ylim=(0, 1.15), yticks=[], frame_on=False)
    else:
        stems.set(ylim=(0, 1.18 * curve.atom_masses.max()), ylabel="probability")


def draw_cdf(
    axes: Axes, marginal: Marginal, curve: Curve, bounds: Any, *, mesh: bool, exceedance: bool
) -> None:
    """Draw the CDF, or the survival function if `exceedance` is true, with a band for `bounds`."""
    function_name = "sf" if exceedance else "cdf"
    if bounds:
        low, high = getattr(bounds, function_name)(curve.x)
        axes.fill_between(curve.x, low, high, color=BLUE, alpha=0.18, linewidth=0, label="robust bounds")
    axes.plot(curve.x, getattr(marginal, function_name)(curve.x), color=BLUE, linewidth=1.4)
    axes.grid(color=GREY, alpha=0.2)
    if exceedance:
        axes.set(yscale="log", ylim=(8e-4, 1.2), ylabel="probability of exceeding")
        axes.set_yticks([0.001, 0.01, 0.1, 1], ["0.001", "0.01", "0.1", "1"])
    else:
        axes.set(ylim=(0, 1.02), ylabel="cumulative probability")
    _configure_x_axis(axes, marginal, curve, mesh=mesh)


def _configure_x_axis(axes: Axes, marginal: Marginal, curve: Curve, *, mesh: bool) -> None:
    if mesh and (edges := marginal.edges()).size:
        transform = axes.get_xaxis_transform()
        axes.vlines(
            edges[np.isfinite(edges)], 0, 1, transform=transform, color=GREY, linewidth=0.5, label="mesh"
        )
    if curve.use_log_axis:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(numticks=6))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        axes.locator_params(axis="x", nbins=5, integer=curve.is_integer)
        axes.ticklabel_format(axis="x", scilimits=(-3, 6))
    axes.set(xlim=(curve.low, curve.high), xlabel=wrap_label(marginal.unit, 40))


def _format_percent(p: float) -> str:
    if 0.9995 < p < 1 - 1e-14:
        return ">99.9%"
    return f"{p:.1e}" if 0 < p < 1e-4 else f"{100 * p:.{2 if p < 0.1 else 3}g}%"
