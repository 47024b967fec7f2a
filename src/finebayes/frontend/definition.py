"""Validate the combination of a node's keys, and parse its formulas."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.parse import check_depth, parse_formula
from finebayes.expressions.tree import Expr, Number
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import as_number

MAX_PARENTS = 50
"""The limit for one table or one set of cases. NumPy arrays have at most 64 axes."""


def parse_expression(raw: Any) -> Expr:
    if isinstance(raw, str):
        return parse_formula(raw)
    if isinstance(raw, Expr):
        return check_depth(raw)
    number = as_number(raw)
    if number is None:
        raise ModelError(f"{repr(raw)[:80]} is neither a number nor a formula.")
    return Number(number)


def parse_definition(node: NodeSpec) -> tuple[Any, Iterable[str]]:
    """Return the node's definition with its formulas parsed, and the names that it reads."""
    _check_fields(node)
    names: set[str] = set()

    def parse_nested(raw: Any, depth: int) -> Any:
        if isinstance(raw, np.ndarray):
            raw = raw.tolist()
        if not isinstance(raw, list | tuple | Mapping):
            formula = parse_expression(raw)
            names.update(formula.names)
            return formula
        if depth > len(node.parents) + 2:
            raise ModelError("It is nested deeper than its `parents` allow. List every node that indexes it.")
        if isinstance(raw, Mapping):
            return {key: parse_nested(entry, depth + 1) for key, entry in raw.items()}
        return [parse_nested(entry, depth + 1) for entry in raw]

    def parse_table(raw: Any) -> Any:
        try:
            return np.asarray(raw, float)
        except TypeError, ValueError, OverflowError:
            return parse_nested(raw, 0)

    if node.refusal:
        return None, node.parents
    if node.table is not None:
        body = parse_table(node.table)
    elif node.noisy_max is not None:
        body = [*map(parse_table, node.noisy_max), None if node.leak is None else parse_table(node.leak)]
    else:
        body = parse_nested(node.formula if node.cases is None else node.cases, 0)
    return body, (*node.parents, *sorted(names)) if names else node.parents


def _check_fields(node: NodeSpec) -> None:
    kinds = [key for key in ("formula", "table", "cases", "noisy_max") if getattr(node, key) is not None]
    if len(kinds) != 1 and not node.refusal:
        cause = f"It has both `{kinds[0]}` and `{kinds[1]}`" if kinds else "It has no definition"
        raise ModelError(f"{cause}. Give it one of `formula`, `parse_table` and `cases`.")
    for key, names in (("state", node.states or ()), ("parent", node.parents)):
        if len(names) > len({*names}):
            raise ModelError(f"The {key} {Counter(names).most_common(1)[0][0]!r} is listed twice. Keep one.")
    if not node.states and (node.states is not None or kinds in (["table"], ["noisy_max"])):
        raise ModelError("It lists no `states`. Name them, as in states: [low, high].")
    if len(node.parents) > MAX_PARENTS and kinds in (["table"], ["cases"]):
        raise ModelError(f"It has more than {MAX_PARENTS} parents. Use a formula, noisy_or or noisy_max.")
    if node.leak is not None and node.noisy_max is None:
        raise ModelError("It has a `leak`, which only goes with `noisy_max`. Remove it.")
    if node.integer and node.intervals is None:
        raise ModelError(
            "It has `integer`, which only goes with `intervals`. To round a formula, use round()."
        )
    if node.values is not None and node.intervals is not None:
        raise ModelError("It has both `values` and `intervals`. Keep one.")
    for key, entries in (("values", node.values), ("intervals", node.intervals)):
        if entries is not None and (not entries or len(entries) != len(node.states or ())):
            raise ModelError(
                f"It has {len(entries)} `{key}` and {len(node.states or ())} `states`. Match them."
            )
    if node.values and not all(map(math.isfinite, node.values)):
        raise ModelError("One of its `values` is not finite. Give a number for each state.")
