import numpy as np
import pytest

import finebayes as fb
from tests.io.samples import BIF, TABLE, XMLBIF

OLD_DIALECT = """// Quoted names, no commas and no bar.
network "demo" { property "see http://example.org; it has {braces}" ; property url http://example.org ; }
/* variable "unused" { } */
probability ( "c" "a" "b" ) { table
  0.1 0.2 0.3 0.4 0.55 0.6  // c = off
  0.9 0.8 0.7 0.6 0.45 0.4 ; }
variable "a" { property "label = First one" ; type discrete[2] { "no" "yes, sure" }; }
VARIABLE "b" { TYPE DISCRETE[3] { "low" "mid" "high" }; }
variable "c" { type discrete[2] { "off" "on" }; }
probability ( "a" ) { table .25 7.5e-1 ; }
probability ( "b" ) { table 0.5 0.3 0.2 ; }
"""


def test_child_varies_slowest_in_flat_table(load):
    net = load("bif", OLD_DIALECT)
    np.testing.assert_allclose(net.model.variables["c"].table, TABLE)
    assert net.states("a") == ("no", "yes, sure")
    assert net.infer()["a"].label == "First one"


def test_default_entry_fills_unlisted_rows(load):
    text = BIF.replace("(no, mid) 0.2, 0.8;", "default 0.5, 0.5;").replace("(yes, high) 0.6, 0.4;", "")
    expected = TABLE.copy()
    expected[0, 1] = expected[1, 2] = 0.5
    np.testing.assert_allclose(load("bif", text).model.variables["c"].table, expected)


@pytest.mark.parametrize(
    "states",
    [("1", "01", "1.0"), ("<5", "5-12", "a/b+"), ("[0_2]", "(2_4]", "f(x)"), ("very low", "table", "雨")],
)
def test_states_are_kept_as_written(load, states):
    text = BIF
    for old, new in zip(("low", "mid", "high"), states, strict=True):
        text = text.replace(old, new)
    net = load("bif", text)
    assert net.states("b") == states
    np.testing.assert_allclose(net.model.variables["c"].table, TABLE)


@pytest.mark.parametrize(
    ("old", "new", "message_pattern"),
    [
        ("(no, mid) 0.2, 0.8;", "", "'c' has no row for a = no, b = mid"),
        ("(no, mid) 0.2, 0.8;", "(no, mid) 0.2, 0.7;", "'c'.*no.*mid"),
        ("(no, mid) 0.2, 0.8;", "(no, mid) -0.2, 1.2;", "'c'.*no.*mid"),
        ("(no, mid) 0.2, 0.8;", "(no, mid) nan, 1;", "'c'.*no.*mid"),
        ("(no, mid) 0.2, 0.8;", "(no, mid) 0,2, 0,8;", r"\(no, mid\) of node 'c' has 4 entries"),
        ("(no, mid) 0.2, 0.8;", "(no, mid) 0.2, 0.8", "'c'"),
        ("(no, mid)", "(no, low)", r"two rows for \(no, low\)"),
        ("(no, mid)", "(no, medium)", "'medium', which is not a state of 'b'"),
        ("[ 3 ]", "[ 4 ]", "'b' declares 4 states, but lists 3"),
        ("c | a, b", "c | a, bb", "'bb'.*Did you mean 'b'"),
        ("probability ( a ) { table 0.25, 0.75; }", "", "'a' has no probability block"),
        ("variable b", "variable a", "'a' is declared twice"),
        ("variable b", "varaible b", "line 3: expected"),
        ("( a ) { table 0.25, 0.75;", "( a | c ) { default 0.25, 0.75;", "cycle"),
    ],
)
def test_invalid_file_is_rejected(load, old, new, message_pattern):
    with pytest.raises(fb.ModelError, match=message_pattern):
        load("bif", BIF.replace(old, new))


def test_implied_rows_count_towards_size_limit(load):
    names = [f"v{i}" for i in range(40)]
    variables = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    with pytest.raises(fb.ModelError, match="'v0' exceeds a limit"):
        load("bif", f"{variables} probability (v0 | {', '.join(names[1:])}) {{ default 0.5 0.5; }}")


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ('"credal-set constant-density-ratio 2"', ("k", 2)),
        ("credal-set constant-density-bounded 0.25", ("bounded", 4)),
        ("credal-set epsilon-contaminated 0.1", ("contamination", 0.1)),
        ('"credal-set total-variation 0"', ("variation", 0)),
    ],
)
def test_credal_set_property_is_read(load, text, declared):
    assert load("bif", BIF.replace("{ }", f"{{ property {text} ; }}")).infer().declared == declared


@pytest.mark.parametrize("text", ["epsilon-contaminated 1.5", "constant-density-ratio 0", "other 2", ""])
def test_invalid_credal_set_is_rejected(load, text):
    with pytest.raises(fb.ModelError, match="credal-set"):
        load("bif", BIF.replace("{ }", f"{{ property credal-set {text} ; }}"))


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        ("bif", BIF.replace("{ off, on };", '{ off, on }; property "observed on";')),
        (
            "xml",
            XMLBIF.replace("<OUTCOME>on</OUTCOME>", "<OUTCOME>on</OUTCOME><PROPERTY>observed on</PROPERTY>"),
        ),
    ],
    ids=["bif", "xml"],
)
def test_observed_property_becomes_a_scenario(load_and_round_trip, extension, text):
    net = load_and_round_trip(extension, text)
    assert net.infer()["a"].probs["no"] == pytest.approx(0.25)
    assert net.infer(scenario="observed")["c"].probs["on"] == 1
