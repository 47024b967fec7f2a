"""Apply `rejectoutliers="true"`, with which GeNIe discards samples outside any equation's bounds.

Discarding whole samples conditions the network on every equation being within its bounds. This differs
from truncating each equation, because it also changes the distribution of the equation's ancestors.
"""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from finebayes.errors import ModelError
from finebayes.expressions.tree import Name, call
from finebayes.frontend.spec import NodeSpec
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.functions import fill_template
from finebayes.io.parsing.tables import parse_numbers

_ASSUMPTION = (
    'The file sets rejectoutliers="true", so every query is conditioned on each equation being within its '
    "bounds. A node named <equation>_in_bounds holds that observation as data."
)


def build_bounds_indicators(
    root: Element, elements: Mapping[str, Element], assumptions: Assumptions
) -> dict[str, NodeSpec]:
    """Return an indicator node, observed to be 1, for each bounded equation. Empty if rejection is off."""
    setting = root.get("rejectoutliers", "false").strip().lower()
    if setting in ("false", "0"):
        return {}
    if setting not in ("true", "1"):
        raise ModelError(f"The attribute rejectoutliers is {setting[:40]!r}. Set it to true or false.")
    indicators = {}
    for name, element in elements.items():
        if (definition := element.find("definition")) is None:
            continue
        lower, upper = parse_numbers(name, [definition.get("lower", "-inf"), definition.get("upper", "inf")])
        if not lower <= upper or lower == math.inf or upper == -math.inf:
            raise ModelError(f"Node {name!r} has lower={lower:g} and upper={upper:g}. Correct the bounds.")
        bounds = (("ge", lower), ("le", upper))
        if tests := [call(op, Name(name), bound) for op, bound in bounds if math.isfinite(bound)]:
            indicator = f"{name}_in_bounds"
            while indicator in elements:
                indicator += "_"
            condition = call("and", *tests) if len(tests) > 1 else tests[0]
            indicators[indicator] = NodeSpec(fill_template("Bernoulli(p)", p=condition), data=(1,))
            assumptions.add(_ASSUMPTION, name)
    return indicators
