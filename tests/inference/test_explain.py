import pytest

import finebayes as fb
from finebayes.errors import QueryError
from finebayes.queries.infer import plan_query

TABLES = {
    "rain": {"states": ["no", "yes"], "table": [0.8, 0.2]},
    "wet": {"states": ["no", "yes"], "parents": ["rain"], "table": [[0.9, 0.1], [0.2, 0.8]]},
}
CURVE = {"x": "Uniform(0, 2)", "y": "Normal(x * x, 1)", "unused": "Normal(y, 1)"}


@pytest.mark.parametrize(
    ("nodes", "evidence", "method"),
    [(TABLES, {"wet": "yes"}, "auto"), *((CURVE, {"y": 1}, m) for m in ("auto", "mesh", "flat", "sample"))],
)
def test_the_plan_names_the_engine_that_solves_the_query(nodes, evidence, method):
    network = fb.Network(nodes)
    (part,) = plan_query(network.model, evidence, method=method, tol=1e-2).parts
    assert part.engine == network.infer(evidence, method=method, tol=1e-2).method


def test_the_plan_lists_only_the_passes_that_apply():
    conjugate = fb.Network({"p": "Beta(1, 1)", "hits": "Binomial(10, p)"})
    assert plan_query(conjugate.model, {"hits": 3}).passes == ["apply_conjugacy"]
    assert plan_query(conjugate.model, {"hits": 3}, method="flat").passes == []
    assert plan_query(fb.Network(CURVE).model, {"y": 1}, targets="x").passes == ["prune_barren_variables"]


def test_a_component_that_no_mesh_can_hold_is_planned_separately():
    nodes = {f"b{i}": "Logistic(0, 1)" for i in range(8)}
    for j in range(8):
        mean = " + ".join(f"{(i + 1) * (j + 2) % 11 + 1} * b{i}" for i in range(8))
        nodes[f"z{j}"] = {"formula": f"Normal({mean}, 1)", "data": [1.0]}
    plan = plan_query(fb.Network(nodes | CURVE).model, {"y": 1}, targets=["x", "b0"])
    assert [(part.engine, part.targets) for part in plan.parts] == [("mesh", ("x",)), ("sample", ("b0",))]


def test_the_text_shows_passes_engine_and_cost():
    text = fb.Network(CURVE).explain_plan({"y": 1}, targets=["x"])
    assert text.startswith("Passes applied: prune_barren_variables")
    number, engine, operations, _, target = text.splitlines()[-1].split()
    assert (number, engine, target) == ("1", "mesh", "'x'")
    assert 1e4 < float(operations) < 1e9


def test_an_unknown_target_is_refused_as_by_infer():
    with pytest.raises(QueryError, match="nope"):
        fb.Network(CURVE).explain_plan(targets=["nope"])
