import random
from itertools import combinations
from xml.etree import ElementTree

import pytest

import finebayes as fb
from finebayes.plots.diagram import render_network_svg
from finebayes.plots.layout import compute_layout


@pytest.mark.parametrize("seed", range(20))
def test_boxes_are_disjoint_in_bounds_and_below_their_parents(seed):
    rng = random.Random(seed)
    names = [f"n{i}" for i in range(rng.choice([1, 8, 40, 150]))]
    parents = {name: rng.sample(names[:i], min(i, rng.choice([0, 1, 1, 3]))) for i, name in enumerate(names)}
    sizes = {name: (rng.randint(30, 250), rng.randint(20, 150)) for name in names}
    layout = compute_layout(parents, sizes)
    boxes = {name: (x, y, x + sizes[name][0], y + sizes[name][1]) for name, (x, y) in layout.corners.items()}
    for a, b in combinations(boxes.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for left, top, right, bottom in boxes.values():
        assert min(left, top) >= 0 and right <= layout.width + 1 and bottom <= layout.height + 1
    assert {edge[:2] for edge in layout.edges} == {(p, name) for name in names for p in parents[name]}
    assert all(boxes[parent][3] < boxes[child][1] for parent, child, _ in layout.edges)


def test_wide_layer_is_staggered():
    parents = {"root": [], **{str(i): ["root"] for i in range(500)}}
    layout = compute_layout(parents, dict.fromkeys(parents, (200, 80)))
    assert layout.width < 6 * layout.height


def test_a_long_chain_needs_no_recursion():
    parents = {str(i): [str(i - 1)] * (i > 0) for i in range(2500)}
    assert (
        len({x for x, _ in compute_layout(parents, dict.fromkeys(parents, (200, 80))).corners.values()}) == 1
    )


def test_diagram_escapes_node_names():
    svg = ElementTree.fromstring(
        render_network_svg(fb.Network({"<b>&": "Normal(0, 1)", "y": "Normal(`<b>&`, 1)"}))
    )
    assert sorted(text.text for text in svg.findall(".//{*}text")) == ["<b>&", "y"]
