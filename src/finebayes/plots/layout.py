"""Layered (Sugiyama) graph layout: ranking, crossing minimisation and coordinate assignment."""

import bisect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

COLUMN_GAP = 22.0
LAYER_GAP = 46.0
MAX_ROUTED_SPAN = 16
"""An edge that spans more layers gets no dummy vertices, which keeps their number linear in the nodes."""
SWEEP_COUNT = 12
ASPECT_RATIO = 1.7


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    corners: dict[str, tuple[float, float]]
    """The top left corner of each box."""
    edges: list[tuple[str, str, str]]
    """The parent, the child and the SVG path data of each edge."""


@dataclass(eq=False)
class _Vertex:
    """A node's box, or a zero-width dummy vertex that routes one parent's long edges through a layer."""

    width: float = 0.0
    height: float = 0.0
    x: float = 0.0
    """The horizontal centre."""
    y: float = 0.0
    predecessors: list[_Vertex] = field(default_factory=list)
    successors: list[_Vertex] = field(default_factory=list)


def compute_layout(parents: Mapping[str, Sequence[str]], sizes: Mapping[str, Sequence[float]]) -> Layout:
    """Position the nodes in `sizes`, which maps each name to (width, height), with parents above children."""
    parents = {node: [parent for parent in parents[node] if parent in sizes] for node in sizes}
    children: dict[str, list[str]] = {node: [] for node in sizes}
    for node in sizes:
        for parent in parents[node]:
            children[parent].append(node)
    ranks = _assign_ranks(parents, children)
    boxes = {node: _Vertex(width, height) for node, (width, height) in sizes.items()}
    routes: dict[tuple[str, str], list[_Vertex]] = {}
    components = []
    for nodes in _find_components(parents, children):
        layers: dict[int, list[_Vertex]] = defaultdict(list)
        for node in nodes:
            layers[ranks[node]].append(boxes[node])
            spans = {child: ranks[child] - ranks[node] - 1 for child in children[node]}
            dummies = [
                _Vertex() for _ in range(max((s for s in spans.values() if s < MAX_ROUTED_SPAN), default=0))
            ]
            chain = [boxes[node], *dummies]
            for depth, dummy in enumerate(dummies):
                layers[ranks[node] + depth + 1].append(dummy)
                _connect_vertices(chain[depth], dummy)
            for child, span in spans.items():
                route = chain[: span + 1] if span < MAX_ROUTED_SPAN else chain[:1]
                routes[node, child] = [*route, boxes[child]]
                if span < MAX_ROUTED_SPAN:
                    _connect_vertices(route[-1], boxes[child])
        ordered = _minimize_crossings([layers[rank] for rank in sorted(layers)])
        _assign_coordinates(ordered, max_boxes_per_tier=max(12, round(1.6 * math.sqrt(len(nodes)))))
        components.append([vertex for layer in ordered for vertex in layer])
    width, height = _pack_components(components)
    corners = {node: (round(box.x - box.width / 2), round(box.y)) for node, box in boxes.items()}
    edges = [(parent, child, _format_svg_path(route)) for (parent, child), route in routes.items()]
    return Layout(width, height, dict(corners), edges)


def _connect_vertices(upper: _Vertex, lower: _Vertex) -> None:
    upper.successors.append(lower)
    lower.predecessors.append(upper)


def _assign_ranks(
    parents: Mapping[str, Sequence[str]], children: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    """Assign layers by longest path, then move a node down to its children if that shortens its edges."""
    ranks: dict[str, int] = {}
    for node in TopologicalSorter(parents).static_order():
        ranks[node] = 1 + max((ranks[parent] for parent in parents[node]), default=-1)
    for node in reversed(ranks):
        if children[node] and len(children[node]) >= len(parents[node]):
            ranks[node] = min(ranks[child] for child in children[node]) - 1
    return ranks


def _find_components(
    parents: Mapping[str, Sequence[str]], children: Mapping[str, Sequence[str]]
) -> list[list[str]]:
    """Return the connected components, each in depth-first order so that neighbours start close together."""
    visited: set[str] = set()
    components = []
    for start in parents:
        component, stack = [], [start]
        while stack:
            node = stack.pop()
            if node not in visited:
                visited.add(node)
                component.append(node)
                stack += reversed([*parents[node], *children[node]])
        if component:
            components.append(component)
    return components


def _minimize_crossings(layers: list[list[_Vertex]]) -> list[list[_Vertex]]:
    """Reorder each layer by the barycenter heuristic, and return the order with the fewest crossings."""

    def assign_positions(layer: list[_Vertex]) -> None:
        for index, vertex in enumerate(layer):
            vertex.x = (index + 0.5) / len(layer)

    for layer in layers:
        assign_positions(layer)
    best_order, min_crossings = [list(layer) for layer in layers], _count_crossings(layers)
    for sweep in range(SWEEP_COUNT):
        if min_crossings == 0:
            break
        for layer in reversed(layers) if sweep % 2 else layers:
            layer.sort(
                key=lambda vertex: _compute_barycenter(
                    vertex.successors if sweep % 2 else vertex.predecessors, vertex
                )
            )
            assign_positions(layer)
        if (count := _count_crossings(layers)) < min_crossings:
            best_order, min_crossings = [list(layer) for layer in layers], count
    return best_order


def _compute_barycenter(neighbours: Sequence[_Vertex], vertex: _Vertex) -> float:
    return sum(other.x for other in neighbours) / len(neighbours) if neighbours else vertex.x


def _count_crossings(layers: list[list[_Vertex]]) -> int:
    count = 0
    for layer in layers:
        end_positions: list[float] = []
        for vertex in layer:
            for x in sorted(other.x for other in vertex.successors):
                count += len(end_positions) - bisect.bisect(end_positions, x)
                bisect.insort(end_positions, x)
    return count


def _assign_coordinates(layers: list[list[_Vertex]], max_boxes_per_tier: int) -> None:
    """Set `x` and `y` of each vertex. A layer with too many boxes is staggered over several tiers."""
    top, packed_offsets = 0.0, []
    for layer in layers:
        boxes = [vertex for vertex in layer if vertex.width]
        tier_count = max(1, math.ceil(len(boxes) / max_boxes_per_tier))
        max_height = max(vertex.height for vertex in layer)
        for index, box in enumerate(boxes):
            box.y = top + (index % tier_count) * (max_height + COLUMN_GAP)
        height = tier_count * (max_height + COLUMN_GAP) - COLUMN_GAP
        for dummy in layer:
            if not dummy.width:
                dummy.y, dummy.height = top, height
        top += height + LAYER_GAP + min(4.0 * len(boxes), 3 * LAYER_GAP) * (len(boxes) > 6)
        widths = np.array([vertex.width for vertex in layer])
        spacing = (COLUMN_GAP + (widths if tier_count == 1 else widths.max() * (widths > 0))) / tier_count
        packed_offsets.append(np.cumsum(spacing) - spacing / 2)
        for vertex, x in zip(layer, (packed_offsets[-1] - spacing.sum() / 2).tolist(), strict=True):
            vertex.x = x
    for sweep in range(2 * SWEEP_COUNT):
        for layer, offsets in list(zip(layers, packed_offsets, strict=True))[:: -1 if sweep % 2 else 1]:
            barycenters = np.array(
                [_compute_barycenter(vertex.predecessors + vertex.successors, vertex) for vertex in layer]
            )
            # Least-squares projection onto the positions that preserve the order and the minimum gaps.
            positions = (
                offsets + isotonic_regression(barycenters - offsets).x if len(layer) > 1 else barycenters
            )
            for vertex, x in zip(layer, positions.tolist(), strict=True):
                vertex.x = x


def _pack_components(components: list[list[_Vertex]]) -> tuple[float, float]:
    """Arrange the components by shelf packing, tallest first, and return the total width and height."""
    bounding_boxes = []
    for vertices in components:
        left = min(vertex.x - vertex.width / 2 for vertex in vertices)
        right = max(vertex.x + vertex.width / 2 for vertex in vertices)
        bounding_boxes.append(
            (vertices, left, right - left, max(vertex.y + vertex.height for vertex in vertices))
        )
    area = sum((width + LAYER_GAP) * (height + LAYER_GAP) for _, _, width, height in bounding_boxes)
    max_width = max([1.15 * math.sqrt(ASPECT_RATIO * area), *(width for _, _, width, _ in bounding_boxes)])
    x = y = total_width = total_height = 0.0
    for vertices, left, width, height in sorted(bounding_boxes, key=lambda box: -box[3]):
        if x and x + width > max_width:
            x, y = 0.0, total_height + LAYER_GAP
        for vertex in vertices:
            vertex.x += x - left
            vertex.y += y
        total_width, total_height = max(total_width, x + width), max(total_height, y + height)
        x += width + LAYER_GAP
    return total_width, total_height


def _format_svg_path(route: list[_Vertex]) -> str:
    """Return SVG path data from the first vertex through the dummy vertices to the last."""
    commands = [f"M{route[0].x:.0f} {route[0].y + route[0].height:.0f}"]
    for upper, lower in pairwise(route):
        bottom = upper.y + upper.height
        # Offset the end point towards the source, so that arrowheads on one box do not overlap.
        x = lower.x + 0.42 * lower.width * math.tanh((upper.x - lower.x) / 500)
        bend = min(lower.y - bottom, 3 * LAYER_GAP) / 2
        commands.append(
            f"C{upper.x:.0f} {bottom + bend:.0f} {x:.0f} {lower.y - bend:.0f} {x:.0f} {lower.y:.0f}"
        )
        if not lower.width:
            commands.append(f"V{lower.y + lower.height:.0f}")
    return "".join(commands)
