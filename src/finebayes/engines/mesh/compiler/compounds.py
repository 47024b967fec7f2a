"""The sum of a random number of draws, by doubling: one block of 2^b draws for each bit b of the count.

The two halves of a block are exchangeable, so they share their meshes and tables. A sum of n draws then needs
about log2(n)^2 / 2 distinct tables.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from finebayes.engines.mesh.compiler.builder import ProgramBuilder
from finebayes.engines.mesh.compiler.decomposition import decompose_formula
from finebayes.engines.mesh.refinement.pilot import Pilot
from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import ZERO, build_sum
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Expr, Name, Number, call

_MAX_BITS = 11
"""The contraction still has a factor for each of the 2^b draws."""
_HEADROOM = 0.85
"""The count's probability above this fraction of its limit counts as error."""


def lower_compound_sum(builder: ProgramBuilder, count: Expr, fresh_term: Callable[[], Expr]) -> Expr:
    max_count = compute_range(count, builder.ranges).high
    if count.names:
        count = builder.materialize_formula(count)
        bits = int(
            min(max_count, Pilot(builder.unknowns).estimate_maximum(count.id) / _HEADROOM + 1)
        ).bit_length()
        if max_count >= 2**bits:
            builder.truncation_events.append(
                builder.materialize_formula(call("gt", count, _HEADROOM * 2**bits), 2).id
            )
    else:
        bits = int(max_count).bit_length()
    if bits > _MAX_BITS:
        raise UnsuitedError(f"Node {builder.node!r} sums too many draws for a mesh. Use method='sample'.")
    total: Expr = ZERO
    for bit in range(bits):
        if isinstance(count, Number) and not int(count.value) >> bit & 1:
            continue
        block: Expr = _build_block(builder, bit, fresh_term)
        if count.names:
            block = call(
                "if",
                builder.materialize_formula(call("mod", call("floor", call("div", count, 2**bit)), 2)),
                block,
                0,
            )
        total = (
            block
            if total == ZERO
            else builder.materialize_formula(decompose_formula(builder, build_sum(total, block)))
        )
    return total


def _build_block(builder: ProgramBuilder, doublings: int, fresh_term: Callable[[], Expr]) -> Name:
    start = len(builder.unknowns)
    half = builder.materialize_formula(fresh_term())
    for _ in range(doublings):
        copies: dict[str, str] = {}
        for unknown in list(islice(builder.unknowns.values(), start, None)):
            if any(part.outcome.is_random for part in unknown.parts) or any(
                p in copies for p in unknown.parents
            ):
                parents = tuple(copies.get(parent, parent) for parent in unknown.parents)
                copy = replace(
                    unknown,
                    name=builder.create_name(),
                    parents=parents,
                    shared_with=unknown.shared_with or unknown.name,
                )
                copies[unknown.name] = builder.add_unknown(copy).id
            elif unknown.defining_formula is not None:
                raise UnsuitedError(f"Node {builder.node!r}: this compound sum needs method='sample'.")
        half = builder.materialize_formula(build_sum(half, Name(copies[half.id])))
    return half
