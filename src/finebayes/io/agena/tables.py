"""Translate the table of an AgenaRisk node: manual, a single expression, or partitioned expressions."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.intervals import Range
from finebayes.expressions.signatures import LINKS
from finebayes.expressions.tree import Call, Expr, Label, Name, walk
from finebayes.frontend.definition import MAX_PARENTS
from finebayes.frontend.intervals import TRUNCATION_ASSUMPTION
from finebayes.frontend.spec import NodeSpec
from finebayes.io.agena.document import Node
from finebayes.io.agena.domains import get_domain_range, get_node_type
from finebayes.io.agena.functions import get_functions
from finebayes.io.agena.truncation import bound_formula, restrict_to_intervals
from finebayes.io.options import ReadOptions
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.expressions import Scope, translate_expression
from finebayes.io.parsing.functions import build_call, cast_to_number
from finebayes.io.parsing.nodes import set_formulas
from finebayes.io.parsing.tables import TableBudget, make_uniform_table, normalise_rows

_RANKED_ASSUMPTION = (
    "Ranked tables are integrated over their parents' intervals. AgenaRisk averages a few points of each, "
    "so its answers differ: on the vendor's example models, by up to 0.18 in a table entry and 0.08 in a "
    "marginal probability. To use its tables, load with stored_tables=True (--stored-tables)."
)


class TableReader:
    """Translates node tables, given the `domains` of all nodes by name."""

    def __init__(
        self, domains: Mapping[str, NodeSpec], options: ReadOptions, assumptions: Assumptions
    ) -> None:
        self.domains, self.options, self.assumptions = domains, options, assumptions
        self.table_budget = TableBudget(
            {name: domain.states for name, domain in domains.items() if domain.states}
        )

    def define_node(self, node: Node, constants: Mapping[str, Expr]) -> NodeSpec:
        """Return the node with its distribution. `constants` maps its local constants to formulas.

        A `ModelError` gives the reason why the node is not supported. The caller adds the node's name.
        """
        table = node.configuration.get_object("table")
        table_type = table.get_keyword("type") or (
            "expression" if table.get_texts("expressions") else "manual"
        )
        if table_type == "manual":
            return self._read_manual_table(node)
        if table_type not in ("expression", "partitioned"):
            raise ModelError(f"Its table's type, {table.get_text('type')!r}, is not supported.")
        if get_node_type(node) == "ranked" and self.options.stored_tables:
            if stored := self._read_stored_table(node):
                self.assumptions.add("The stored table is used in place of the expression.", node.name)
                return stored
            self.assumptions.add("The file stores no usable table, so the expression is used.", node.name)
        elif get_node_type(node) == "ranked" and node.parents:
            self.assumptions.add(_RANKED_ASSUMPTION, node.name)

        partitions = table.get_texts("partitions") if table_type == "partitioned" else ()
        if unlinked := [node_id for node_id in partitions if node_id not in node.parents]:
            raise ModelError(f"It is partitioned by {unlinked[0]!r}, which is not its parent. Link the two.")
        parents = tuple(node.parents[node_id].name for node_id in partitions)
        states, texts = self._get_parent_states(parents), table.get_texts("expressions")
        if len(texts) != (expected_count := math.prod(map(len, states))) or len(parents) > MAX_PARENTS:
            raise ModelError(f"It has {len(texts)} expressions, where its table needs {expected_count}.")
        if len(set(parents)) < len(parents):
            raise ModelError("It is partitioned by the same parent twice. List each partition once.")
        formulas = (self._translate_formula(node, text, constants) for text in texts)
        return set_formulas(self.domains[node.name], dict(zip(parents, states, strict=True)), formulas)

    def _get_parent_states(self, parents: tuple[str, ...]) -> list[tuple[str, ...]]:
        if stateless := [name for name in parents if not self.domains[name].states]:
            raise ModelError(f"Its table is indexed by {stateless[0]!r}, which has no fixed states.")
        return [self.domains[name].states or () for name in parents]

    def _read_manual_table(self, node: Node) -> NodeSpec:
        domain, table = self.domains[node.name], node.configuration.get_object("table")
        if domain.states is None:
            raise ModelError("It is simulated, but has no expression. Give it one.")
        parents = tuple(parent.name for parent in node.parents.values())
        self._get_parent_states(parents)
        shape = self.table_budget.reserve_shape(node.name, parents)
        rows = _get_probability_rows(node)
        if not rows:
            self.assumptions.add("A manual table with no probabilities is read as uniform.", node.name)
            return replace(domain, parents=parents, table=make_uniform_table(shape))
        try:
            weights = np.array(rows, dtype=float)
        except ValueError, TypeError, OverflowError:
            raise table.make_type_error("probabilities", "rows of numbers, all of one length") from None
        if (layout := table.get_keyword("pvalues")) not in ("", "row", "column"):
            raise table.make_type_error("pvalues", "row or column")
        weights = weights if layout == "column" else weights.T
        if weights.shape != (math.prod(shape[:-1]), shape[-1]):
            raise ModelError(
                f"Its table must have {shape[-1]} rows, one for each of its states, and "
                f"{math.prod(shape[:-1])} columns, one for each combination of its parents' states."
            )
        return replace(domain, parents=parents, table=normalise_rows(weights).reshape(shape))

    def _read_stored_table(self, node: Node) -> NodeSpec | None:
        """Return the cached table, or None if it is invalid or the all-ones placeholder."""
        if all(entry == 1 for row in _get_probability_rows(node) for entry in row):
            return None
        try:
            return self._read_manual_table(node)
        except ModelError:
            return None

    def _translate_formula(self, node: Node, text: str, constants: Mapping[str, Expr]) -> Expr:
        integer, domain = get_node_type(node) == "integerinterval", self.domains[node.name]
        names = {**constants, **{node_id: Name(parent.name) for node_id, parent in node.parents.items()}}
        add_assumption = partial(self.assumptions.add, node=node.name)
        formula = translate_expression(
            text, Scope(get_functions(self.options.lognormal, integer), names, add_assumption)
        )
        self._check_label_usage(formula)
        if all(isinstance(branch, Label) for branch in _list_branches(formula)):
            return formula
        if _is_labelled(domain):
            raise ModelError(f"Its states are labels, but {text[:60]!r} gives a number. Use Comparative.")
        needs_rounding = integer and not self._is_integer_valued(formula, node)
        formula = build_call("round", formula) if needs_rounding else cast_to_number(formula)
        if not domain.intervals:
            return formula
        parent_domains = {parent.name: self.domains[parent.name] for parent in node.parents.values()}
        restricted = restrict_to_intervals(formula, domain, parent_domains)
        if restricted != formula:
            add_assumption(TRUNCATION_ASSUMPTION)
        return restricted

    def _check_label_usage(self, formula: Expr) -> None:
        """Reject numeric use of a Boolean or Labelled node, which can only be compared with a label."""
        for expr in walk(Call("add", (formula,))):
            op = expr.op if isinstance(expr, Call) else ""
            if op in LINKS or (op in ("eq", "ne") and Label in map(type, expr.args)):
                continue
            for arg in expr.args:
                if isinstance(arg, Name) and arg.id in self.domains and _is_labelled(self.domains[arg.id]):
                    raise ModelError(
                        f"It reads {arg.id!r}, whose states are labels, as a number. Partition by it."
                    )

    def _is_integer_valued(self, formula: Expr, node: Node) -> bool:
        ranges = {}
        for parent in node.parents.values():
            is_integer = get_domain_range(self.domains[parent.name]).integer
            is_integer |= get_node_type(parent) == "integerinterval"
            ranges[parent.name] = Range(-math.inf, math.inf, is_integer)
        return bound_formula(formula, ranges).integer


def _get_probability_rows(node: Node) -> list[list[float]]:
    return node.configuration.get_object("table").get_list("probabilities", list, expected="a list of rows")


def _is_labelled(domain: NodeSpec) -> bool:
    return domain.states is not None and domain.values is None and domain.intervals is None


def _list_branches(formula: Expr) -> list[Expr]:
    """Return the leaf branches of nested `if` calls."""
    if isinstance(formula, Call) and formula.op == "if":
        return [*_list_branches(branch) for branch in formula.args[1:]]
    return [formula]
