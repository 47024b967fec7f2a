import pytest

import finebayes as fb
from tests.io.samples import HYBRID, NET


def test_continuous_nodes_take_a_variance(load):
    post = load("net", HYBRID["net"]).infer({"s": "a"})
    # z = x + 2 y = 6 + 2 e, where e has variance 0.25.
    for node, mean, sd in [("x", 0, 2), ("y", 3, 1.25**0.5), ("z", 6, 1)]:
        assert (post[node].mean(), post[node].std()) == pytest.approx((mean, sd), abs=1e-3 * sd)


def test_quotes_keep_every_character(load):
    net = load("net", NET.replace('"low" "mid" "high"', r'"< 5 %" "(a; b}" "say \"c\""'))
    assert net.states("b") == ("< 5 %", "(a; b}", 'say "c"')
    assert net.infer()["a"].label == "Share in %"


def test_weights_and_missing_data_are_reported_as_assumptions(load):
    net = load("net", NET.replace("(0.25 0.75)", "(1 3)").replace("data\n  = (0.5 0.3 0.2);", ""))
    post = net.infer()
    assert (post["a"].probs["no"], post["b"].probs["low"]) == pytest.approx((1 / 4, 1 / 3))
    weights, uniform = net.assumptions
    assert "weights" in weights and "'a'" in weights
    assert "uniform" in uniform and "'b'" in uniform
    assert not load("net", NET).assumptions


def test_numbered_and_interval_nodes_keep_their_numbers(load):
    text = NET.replace('("no" "yes");', '("" ""); subtype = number; state_values = (4 8);')
    net = load(
        "net",
        text.replace('("low" "mid" "high");', '("" "" ""); subtype = interval; state_values = (0 1 2 4);'),
    )
    assert net.infer()["a"].mean() == 7
    assert net.states("b") == ("0 - 1", "1 - 2", "2 - 4")


@pytest.mark.parametrize(
    ("addition", "message_pattern"),
    [
        ('decision d { states = ("go" "stop"); } potential (d | a) { }', "decision"),
        ("utility d { } potential (d | a) { data = (1 2); }", "utility"),
        ("function d { }", "function"),
        ('node d { states = ("x" "y"); } potential (d) { model_data = (Binomial(1, 0.5)); }', "model_data"),
        ("continuous node d { } potential (d | a) { data = (normal (0, 1)); }", "each of the 2"),
        ("continuous node d { } potential (d) { data = normal (q, 1); }", "'q'"),
    ],
)
def test_unsupported_node_is_refused_only_when_queried(load, addition, message_pattern):
    net = load("net", NET + addition)
    assert net.infer(targets=["a"])["a"].probs["no"] == 0.25
    with pytest.raises(fb.ModelError, match=f"'d'.*{message_pattern}"):
        net.infer()


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        (f"class Plant {{ {NET} }}", "class Plant"),
        (NET + "instance pump : Pump () { }", "instance pump"),
        (NET.replace("(0.25 0.75)", "(0.25 0.5 0.25)"), "'a' has 3 entries"),
        (NET.replace("(0.25 0.75)", "(0 0)"), "'a'"),
        (NET.replace("(0.25 0.75)", "(-1 -3)"), "'a'"),
        (NET.replace("(0.25 0.75);", "(0.25 0.75)"), "line 6"),
    ],
    ids=range(6),
)
def test_invalid_file_is_rejected(load, text, message_pattern):
    with pytest.raises(fb.ModelError, match=message_pattern):
        load("net", text)
