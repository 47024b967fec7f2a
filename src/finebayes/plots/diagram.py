"""Render a network as SVG for notebooks, without Matplotlib."""

from html import escape
from typing import TYPE_CHECKING

from finebayes.plots.layout import compute_layout

if TYPE_CHECKING:
    from finebayes.network import Network

MAX_LABEL_LENGTH = 28
BOX_HEIGHT = 28


def render_network_svg(network: Network) -> str:
    """Return SVG markup in which categorical nodes are blue rectangles and numeric nodes are green pills."""
    labels = {
        node: node if len(node) <= MAX_LABEL_LENGTH else f"…{node[1 - MAX_LABEL_LENGTH :]}"
        for node in network.nodes
    }
    sizes = {node: (7.4 * len(label) + 22, BOX_HEIGHT) for node, label in labels.items()}
    layout = compute_layout({node: network.parents(node) for node in sizes}, sizes)
    elements = [
        '<marker id="finebayes-arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
        'orient="auto"><path d="M0 0L8 4L0 8z" fill="#8793a3"/></marker>',
        '<g fill="none" stroke="#8793a3" marker-end="url(#finebayes-arrow)">',
        *(f'<path d="{path}"/>' for _, _, path in layout.edges),
        "</g>",
    ]
    for node, (x, y) in layout.corners.items():
        radius, fill = (4, "#e3edfb") if network.states(node) else (14, "#e0f3ec")
        elements.append(
            f'<g><title>{escape(node)}</title><rect x="{x}" y="{y}" width="{sizes[node][0]:.0f}" '
            f'height="{BOX_HEIGHT}" rx="{radius}" fill="{fill}" stroke="#8793a3"/>'
            f'<text x="{x + sizes[node][0] / 2:.0f}" y="{y + 18}" fill="#17202b">'
            f"{escape(labels[node])}</text></g>"
        )
    width, height = round(layout.width) + 8, round(layout.height) + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-4 -4 {width} {height}" width="{width}" '
        'style="max-width:100%" font-family="monospace" font-size="12" text-anchor="middle">'
        f"{''.join(elements)}</svg>"
    )
