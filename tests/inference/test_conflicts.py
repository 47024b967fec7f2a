import pytest

import finebayes as fb
from finebayes.analysis.conflicts import find_minimal_conflict

NODES = {
    "a": "Uniform(0, 1)",
    "b": "Uniform(0, 1)",
    "total": "a + b",
    "noisy": "Normal(a, 1)",
    "large": "b > 0.9",
    "tenths": "0.1 * Binomial(5, 0.5)",
    "sample": {"formula": "Uniform(0, b)", "data": [0.5]},
}


@pytest.mark.parametrize("method", ["auto", "mesh", "sample"])
@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"a": "<0.2", "total": ">1.5"}, {"a", "total"}),
        ({"large": True, "total": "<0.8"}, {"large", "total"}),
        ({"total": "<0.4"}, {"total", "sample"}),
        ({"tenths": 0.35, "a": ">0.5"}, {"tenths"}),
    ],
)
def test_the_error_names_a_minimal_conflict(evidence, expected, method):
    with pytest.raises(fb.ImpossibleEvidenceError) as raised:
        fb.Network(NODES).infer(evidence | {"noisy": 0.3}, targets="b", method=method)
    assert {name for name in NODES if repr(name) in str(raised.value)} == expected


def test_evidence_that_is_merely_unlikely_is_not_called_impossible():
    net = fb.Network({"x": "Weibull(4, 1)", "y": "x + sin(x) > 30"})
    with pytest.raises(fb.FinebayesError) as raised:
        net.infer({"y": True}, method="mesh")
    assert not isinstance(raised.value, fb.ImpossibleEvidenceError)


def test_quickxplain_drops_every_name_that_the_conflict_does_not_need():
    names = list("abcdefghij")
    assert sorted(find_minimal_conflict(names, lambda chosen: {*"cfj"} <= {*chosen})) == ["c", "f", "j"]
