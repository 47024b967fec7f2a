"""A query's plan, as text and as plain data."""

from typing import Any

from finebayes.inference.explain import QueryPlan
from finebayes.ir.query import OPERATIONS_PER_SECOND
from finebayes.results.display import Table
from finebayes.spelling import format_names


def format_plan(plan: QueryPlan) -> str:
    rows = [
        (
            str(number),
            part.engine,
            f"{part.operations:.1e}",
            f"{part.operations / OPERATIONS_PER_SECOND:.2g}",
            format_names(part.targets) or "none",
        )
        for number, part in enumerate(plan.parts, 1)
    ]
    notes = "\n".join(f"Part {number}: {part.note}" for number, part in enumerate(plan.parts, 1) if part.note)
    table = Table(("part", "engine", "estimated operations", "estimated seconds", "targets"), rows, notes)
    return f"Passes applied: {', '.join(plan.passes) or 'none'}\n\n{table}"


def serialize_plan(plan: QueryPlan) -> dict[str, Any]:
    return {"passes": plan.passes, "parts": [part._asdict() for part in plan.parts]}
