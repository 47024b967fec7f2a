"""Plot the marginal posterior of one node."""

from typing import TYPE_CHECKING, Any

lazy import matplotlib

from finebayes.errors import QueryError
from finebayes.plots import panels
from finebayes.plots.curve import compute_curve
from finebayes.plots.figure import STYLE, PlotPath, check_plot_path, create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from finebayes.results.marginal import Marginal
    from finebayes.results.posterior import Posterior

KINDS = ("density", "cdf", "exceedance")
MAX_LABELLED_STATES = 40


def plot_marginal(
    marginal: Marginal,
    *,
    kind: str | None = None,
    mesh: bool = False,
    ax: Axes | None = None,
    path: PlotPath = None,
    **robust: Any,
) -> Any:
    """Plot a marginal and return the Matplotlib figure. A categorical node is drawn as a bar chart.

    Parameters
    ----------
    kind
        "density", "cdf" or "exceedance". By default, the density and the CDF are drawn side by side.
    mesh
        Whether to draw the edges of the mesh.
    ax
        Existing axes to draw on, instead of a new figure.
    path
        The file to save the figure to.
    **robust
        The class of robust bounds to draw, such as `k=2`.
    """
    check_plot_path(path)
    if kind is not None and kind not in KINDS:
        raise QueryError(f"Unknown plot kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    if ax is not None and path is not None:
        raise QueryError("ax and path are mutually exclusive. To save your own axes, call ax.figure.savefig.")
    robust = resolve_robust_options(marginal.posterior, robust)
    bounds = marginal.bounds(**robust) if robust else None
    if ax is not None:
        with matplotlib.rc_context(STYLE):
            draw_marginal(ax, marginal, bounds, kind or "density", mesh=mesh)
        return ax.figure
    kinds = [kind] if kind else ["density"] if marginal.states else ["density", "cdf"]
    state_count = len(marginal.states or ())
    height = 1.6 + 0.22 * state_count if 0 < state_count <= MAX_LABELLED_STATES else 3.2
    with create_figure(8.5 if len(kinds) > 1 else 5.5, height, path) as figure:
        for axes, panel_kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            draw_marginal(
                axes, marginal, bounds, panel_kind, mesh=mesh, max_labelled_states=MAX_LABELLED_STATES
            )
        for axes in figure.axes[1:]:
            axes.set_title("")
        panels.draw_legend(figure)
        panels.draw_caption(figure, marginal.posterior, robust)
    return figure


def resolve_robust_options(posterior: Posterior, options: dict[str, Any]) -> dict[str, Any]:
    """Return the robust class in `options`, or else the class that the model file declares, if any."""
    requested = {name: size for name, size in options.items() if size is not None}
    return dict([posterior.declared]) if posterior.declared and not requested else requested


def draw_marginal(
    axes: Axes,
    marginal: Marginal,
    bounds: Any,
    kind: str,
    *,
    mesh: bool,
    max_labelled_states: int = panels.MAX_LABELLED_STATES,
) -> None:
    """Draw one titled panel of the given `kind` on `axes`."""
    if kind != "density":
        panels.draw_cdf(
            axes, marginal, compute_curve(marginal), bounds, mesh=mesh, exceedance=kind == "exceedance"
        )
    elif marginal.states:
        panels.draw_states(axes, marginal, bounds, max_labelled_states)
    else:
        panels.draw_density(axes, marginal, compute_curve(marginal), bounds, mesh=mesh)
    panels.draw_title(axes, marginal, marginal.label)
