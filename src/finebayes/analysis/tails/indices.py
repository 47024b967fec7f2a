"""Find the targets whose mean or variance is proved not to exist."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial, reduce

import numpy as np

from finebayes.analysis.tails import behaviour
from finebayes.analysis.tails.behaviour import (
    INF,
    MINUS_INFINITY,
    PLUS_INFINITY,
    Proof,
    TailBehaviour,
    build_constant,
    build_unproved,
    select_best_proofs,
)
from finebayes.analysis.tails.evidence import EvidenceInfluence
from finebayes.analysis.tails.families import analyze_draw
from finebayes.expressions.intervals import ANYTHING, Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.signatures import truncate
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, walk
from finebayes.ir.evidence import Between, Exactly, Observation
from finebayes.ir.graph import select_ancestors
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable

type TailIndices = Mapping[str, tuple[float, float]]
"""By target, below and above: the order from which that side has no moments."""

_PAIRWISE = {
    "add": behaviour.add,
    "mul": behaviour.multiply,
    "max": behaviour.maximum,
    "min": behaviour.minimum,
}
_RULES: dict[str, Callable[..., TailBehaviour]] = {
    "neg": behaviour.negate,
    "div": behaviour.divide,
    "abs": behaviour.absolute,
    "exp": behaviour.exponential,
    "log": behaviour.logarithm,
    "sqrt": partial(behaviour.power, exponent=0.5),
}


def prove_tail_indices(*queries: Query) -> dict[str, tuple[float, float]]:
    """Return the `TailIndices` of each target that provably has no mean or no variance (inf if unproved).

    `queries` are equivalent forms of one query, such as before and after a pass. Each can give a proof.
    """
    indices: dict[str, tuple[float, float]] = {}
    for query in dict.fromkeys(queries):
        for name, (below, above) in _prove_query(query).items():
            previous = indices.get(name, (INF, INF))
            if min(below, above) <= 2:
                indices[name] = min(below, previous[0]), min(above, previous[1])
    return indices


def _prove_query(query: Query) -> dict[str, tuple[float, float]]:
    targets = [name for name in query.targets if not query.variables[name].states]
    upstream = select_ancestors(query.variables, targets) if targets else {}
    if not any(variable.formula and _may_be_heavy(variable.formula) for variable in upstream.values()):
        return {}
    variables, evidence = query.select_relevant(), dict(query.evidence)
    if any(v.formula and not v.formula.names.issubset(v.parents) for v in variables.values()):
        return {}  # it reads a posterior that is not yet known
    for name, observation in query.evidence.items():  # a range on a root only truncates it
        root, draw = variables[name], variables[name].formula
        if (
            isinstance(observation, Between)
            and isinstance(draw, Draw)
            and not (draw.family.integer or draw.depth > 1 or root.parents or root.data)
        ):
            variables[name] = replace(
                root, formula=truncate(draw, Number(observation.low), Number(observation.high))
            )
            del evidence[name]
    prover = _Prover(EvidenceInfluence(variables, evidence), evidence)
    for name in upstream:
        prover.add_variable(variables[name])
    return {
        name: (
            _get_tail_index(prover.values[name], MINUS_INFINITY),
            _get_tail_index(prover.values[name], PLUS_INFINITY),
        )
        for name in targets
    }


def _get_tail_index(value: TailBehaviour, limit: behaviour.Limit) -> float:
    return value.limits[limit].order if limit in value.limits else INF


@lru_cache(maxsize=4096)
def _may_be_heavy(formula: Expr) -> bool:
    """Whether a formula can have a power tail although its parents have none."""
    for part in walk(formula):
        match part:
            case Draw(family, args):
                base = getattr(family, "base", family)
                # A rate, or the probability that ends an unbounded count, divides the draw.
                has_divisor = "rate" in base.scales or ("p" in base.parameters and base.support[1] == "inf")
                if family.has_power_tail or (
                    has_divisor and not all(isinstance(arg, Number) for arg in args)
                ):
                    return True
            case Call("div", (_, Name() | Call() | Draw())) | Call("tan"):
                return True
            case Call("pow", (_, exponent)) if not (isinstance(exponent, Number) and exponent.value >= 0):
                return True
    return False


class _Prover:
    def __init__(self, influence: EvidenceInfluence, evidence: Mapping[str, Observation]) -> None:
        self.influence, self.evidence = influence, evidence
        self.values: dict[str, TailBehaviour] = {}
        self.ranges: dict[str, Range] = {}
        self.name = ""
        self.draws = 0

    def add_variable(self, variable: Variable) -> None:
        self.name = name = variable.name
        observation = self.evidence.get(name)
        if isinstance(observation, Exactly):
            value = build_constant(observation.value)
        elif variable.formula is not None:
            value = self._analyze_formula(variable.formula)
        else:
            value = TailBehaviour(
                ANYTHING, self._add_draw([self.values[parent] for parent in variable.parents])
            )
            if (table := variable.table) is not None:
                sure_states = np.flatnonzero(table.reshape(-1, table.shape[-1]).all(axis=0)).astype(float)
                atoms = () if name in self.influence.vanishing else tuple(sure_states.tolist())
                value = replace(value, range=Range(0.0, table.shape[-1] - 1.0, True), atoms=atoms)
        if observation is not None and not isinstance(observation, Exactly):
            value = TailBehaviour(value.range, value.draws, is_never_zero=value.is_never_zero)
        self.values[name], self.ranges[name] = value, value.range

    def _add_draw(self, parents: list[TailBehaviour]) -> int:
        """The draws that a new one depends on. Its own bit is the highest."""
        self.draws += 1
        return build_unproved("draw", *parents).draws | 1 << self.draws

    def _analyze_formula(self, expr: Expr) -> TailBehaviour:
        match expr:
            case Number(value):
                return build_constant(value)
            case Name(name):
                return self.values[name]
            case Draw():
                return self._analyze_draw(expr)
            case Call("mul", (left, right)) if left == right and not expr.is_random:
                return behaviour.power(self._analyze_formula(left), 2.0)
        assert isinstance(expr, Call)
        return _analyze_call(expr.op, [self._analyze_formula(arg) for arg in expr.args])

    def _analyze_draw(self, draw: Draw) -> TailBehaviour:
        args = [self._analyze_formula(arg) for arg in draw.args]
        draws, bit = self._add_draw(args), 1 << self.draws
        bounds, is_never_zero = compute_range(draw, self.ranges), not draw.family.integer
        if self.name in self.influence.vanishing:
            return TailBehaviour(bounds, draws, is_never_zero=is_never_zero)
        prior = analyze_draw(draw.family, args, bit)
        limits, span = prior.limits, prior.span
        if self.name in self.influence.informed:
            # A likelihood may vanish far out, or where the value stops being a valid scale or probability.
            edges = ((0.0, 1), (0.0, -1), (1.0, -1), PLUS_INFINITY, MINUS_INFINITY)
            limits = {limit: p for limit, p in limits.items() if limit not in edges and p.driver == bit}
            span = span if span and span.proof.driver == bit else None
        return TailBehaviour(bounds, draws, limits, span, prior.atoms, is_never_zero)


def _analyze_call(op: str, args: list[TailBehaviour]) -> TailBehaviour:
    if op in _PAIRWISE:
        return reduce(_PAIRWISE[op], args)
    if op in _RULES:
        return _RULES[op](*args)
    result = build_unproved(op, *args)
    match op, args:
        case "pow", (base, exponent) if exponent.number is not None:
            return behaviour.power(base, exponent.number)
        case "pow", (base, exponent) if base.number and base.number > 0:
            return behaviour.exponential(behaviour.multiply(exponent, build_constant(math.log(base.number))))
        case "floor" | "ceil" | "round", (x,):
            return replace(result, limits=dict(x.iterate_proofs(PLUS_INFINITY, MINUS_INFINITY)))
        case "tan", (x,) if x.span and any(x.span.low < k * math.pi / 2 < x.span.high for k in (-1, 1)):
            return replace(result, limits=dict.fromkeys((PLUS_INFINITY, MINUS_INFINITY), x.span.proof))
        case "lt" | "le" | "gt" | "ge", (left, right):
            difference = behaviour.add(left, behaviour.negate(right))
            outcomes = (
                (op[0] == "g", difference.may_be_between(0, INF)),
                (op[0] == "l", difference.may_be_between(-INF, 0)),
            )
            return replace(
                result, atoms=tuple(float(outcome) for outcome, may_be_between in outcomes if may_be_between)
            )
        case "eq" | "ne", (left, right) if right.number is not None:
            equal = {atom == right.number for atom in left.atoms}
            return replace(result, atoms=tuple(float(same == (op == "eq")) for same in equal))
        case "not", (x,):
            return replace(result, atoms=tuple({float(not atom) for atom in x.atoms}))
        case "compound", (count, term):
            return replace(result, limits=select_best_proofs(_condition_branch(count, term, 0.5, INF)))
        case "if", (condition, then, otherwise) if condition.range.integer:
            return replace(
                result,
                limits=select_best_proofs(
                    _condition_branch(condition, then, 0.5, INF)
                    + _condition_branch(condition, otherwise, -0.5, 0.5)
                ),
            )
        case "choose", (index, *options):
            proofs = [
                item
                for k, option in enumerate(options)
                for item in _condition_branch(index, option, k - 0.5, k + 0.5)
            ]
            return replace(result, limits=select_best_proofs(proofs))
    return result


def _condition_branch(
    selector: TailBehaviour, branch: TailBehaviour, low: float, high: float
) -> list[tuple[behaviour.Limit, Proof | None]]:
    """The tails of a branch that is taken when the selector lies between two numbers."""
    return [
        (limit, selector.condition_proof(proof, low, high))
        for limit, proof in branch.iterate_proofs(PLUS_INFINITY, MINUS_INFINITY)
    ]
