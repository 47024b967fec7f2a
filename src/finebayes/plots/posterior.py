"""Plot a posterior as a grid of panels."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from finebayes.errors import QueryError
from finebayes.plots import panels
from finebayes.plots.figure import PlotPath, create_figure
from finebayes.plots.marginal import draw_marginal, plot_marginal, resolve_robust_options

if TYPE_CHECKING:
    from finebayes.results.posterior import Posterior

MAX_PANELS = 48


def plot_posterior(
    posterior: Posterior,
    *,
    nodes: str | Iterable[str] | None = None,
    mesh: bool = False,
    path: PlotPath = None,
    **robust: Any,
) -> Any:
    """Plot one panel per target, or per entry of `nodes`. See `plot_marginal` for the other parameters."""
    names = list(posterior if nodes is None else [nodes] if isinstance(nodes, str) else nodes)
    if not names:
        raise QueryError("There is no node to plot. Name at least one target.")
    if len(names) == 1:
        return plot_marginal(posterior[names[0]], mesh=mesh, path=path, **robust)
    marginals = [posterior[name] for name in names]
    robust, omission_note = resolve_robust_options(posterior, robust), ""
    if len(names) > MAX_PANELS:
        marginals = ([marginal for marginal in marginals if not marginal.observed] or marginals)[:MAX_PANELS]
        omission_note = (
            f"The plot shows {len(marginals)} of {len(names):,} nodes. Name targets to see others."
        )
        warnings.warn(omission_note, stacklevel=3)
    label_counts = Counter(marginal.label for marginal in marginals)
    column_count = (
        len(marginals) if len(marginals) <= 3 else min(6, math.ceil(math.sqrt(1.25 * len(marginals))))
    )
    row_count = math.ceil(len(marginals) / column_count)
    with create_figure(3.1 * column_count, 2.2 * row_count + 0.5, path) as figure:
        for index, marginal in enumerate(marginals):
            axes = figure.add_subplot(row_count, column_count, index + 1)
            bounds = marginal.bounds(**robust) if robust else None
            draw_marginal(axes, marginal, bounds, "density", mesh=mesh)
            panels.draw_title(
                axes, marginal, marginal.name if label_counts[marginal.label] > 1 else marginal.label
            )
            if not marginal.states:  # omit the density axis to save space
                axes.set(yticks=[], ylabel="")
                axes.spines["left"].set_visible(False)
        panels.draw_legend(figure)
        panels.draw_caption(figure, posterior, robust, omission_note)
    return figure
