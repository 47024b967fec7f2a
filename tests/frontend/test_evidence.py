from math import inf

import numpy as np
import pytest

from finebayes.errors import EvidenceError
from finebayes.frontend.build import build_model
from finebayes.frontend.evidence import parse_evidence
from finebayes.frontend.schema import parse_model_spec
from finebayes.ir.evidence import Between, Exactly, Weighted

THIRDS = [0.33] * 3
NODES = {
    "x": "Normal(c, 1)",
    "n": "Poisson(2)",
    "big": "x > 1",
    "smoker": {"states": ["yes", "no"], "table": [0.5, 0.5]},
    "odd": {"states": ["1", "01", ">5"], "table": THIRDS},
    "size": {"states": ["10", "20", "30"], "table": THIRDS},
    "word": {"states": ["Low", "low", "Café"], "table": THIRDS},
    "band": {"intervals": [[0, 5], [5, 10], [10, inf]], "table": THIRDS},
}
MODEL = build_model(
    parse_model_spec({"nodes": NODES, "constants": {"c": 0}, "scenarios": {"s": {"x": 1, "n": 2, "c": 3}}})
)


@pytest.mark.parametrize(
    ("node", "evidence", "expected"),
    [
        ("x", np.float32(2), Exactly(2)),
        ("x", " -1e3 ", Exactly(-1000)),
        ("x", "> 200", Between(200, inf, includes_low=False)),
        ("x", "<=3", Between(-inf, 3)),
        ("x", "-6.5..9", Between(-6.5, 9)),
        ("n", [3, "1", 3], Weighted((1, 3), (1, 1))),
        ("n", True, Exactly(1)),
        ("big", np.True_, Exactly(1)),
        ("big", 0, Exactly(0)),
        ("big", "TRUE", Exactly(1)),
        ("smoker", True, Exactly(0)),
        ("smoker", {"no": "0.7", "yes": 2}, Weighted((0, 1), (2, 0.7))),
        ("smoker", np.array(["no"]), Exactly(1)),
        ("odd", 1, Exactly(0)),
        ("odd", "01", Exactly(1)),
        ("odd", ">5", Exactly(2)),
        ("size", 20.0, Exactly(1)),
        ("size", ">10", Weighted((1, 2), (1, 1))),
        ("word", "low", Exactly(1)),
        ("word", "cafe\u0301", Exactly(2)),
        ("band", 5, Exactly(1)),
        ("band", "<10", Weighted((0, 1), (1, 1))),
    ],
)
def test_evidence_is_parsed(node, evidence, expected):
    assert (
        parse_evidence(MODEL, {node: evidence}) == parse_evidence(MODEL, {node: evidence}) == {node: expected}
    )


@pytest.mark.parametrize(
    ("node", "evidence", "message"),
    [
        ("smokr", "yes", "Did you mean 'smoker'"),
        ("c", 1, "constant"),
        ("x", float("nan"), "finite number"),
        ("x", "1,5", "decimal point"),
        ("x", "9..6", "lower end first"),
        ("x", [6, 9], "continuous"),
        ("x", object(), "cannot be"),
        ("word", "LOW", "no state"),
        ("word", 0, "no state"),
        ("odd", "1.00", "no state"),
        ("smoker", [], "empty"),
        ("smoker", {"yes": -1}, "0 or more"),
        ("smoker", {"yes": 0}, "above 0"),
        ("band", ">7", "only part of a state"),
    ],
)
def test_invalid_evidence_is_rejected(node, evidence, message):
    with pytest.raises(EvidenceError, match=message):
        parse_evidence(MODEL, {node: evidence})


def test_evidence_goes_on_top_of_a_scenario():
    assert parse_evidence(MODEL, {"x": 5}, "s") == {"x": Exactly(5), "n": Exactly(2)}
    assert parse_evidence(MODEL, {"x": None}, "s") == {"n": Exactly(2)}
    with pytest.raises(EvidenceError, match="'s'"):
        parse_evidence(MODEL, {}, "t")
