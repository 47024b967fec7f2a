"""Loading arbitrary content returns a model or raises FinebayesError, never another exception."""

import contextlib
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import finebayes as fb
from tests.io.samples import DISCRETE, HYBRID, make_cmpx, make_equation, make_node, make_xdsl

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*outside their nodes. intervals")
fuzz_settings = settings(
    max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
SAMPLES = [*DISCRETE.items(), *HYBRID.items()]
EDGE_CASE_TOKENS = [
    "",
    "0",
    "-1",
    "1e999",
    "1e308",
    "nan",
    "9" * 400,
    "²",
    "\x00",
    *'"(){}[];|,<>%=\\',
    "//",
    "/*",
    "null",
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from([*EDGE_CASE_TOKENS, "x", "r", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "type", "value"]), inner)
    ),
    max_leaves=4,
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["p", "0", "1", "-2.5", "1e999", '"a"', '"b"', "q", ""]),
    lambda inner: (
        st.tuples(inner, st.sampled_from([*"+-*/^<=?:,", "==", "&&", "||", "<>"]), inner).map("".join)
        | st.tuples(
            st.sampled_from(
                [
                    "",
                    "-",
                    "If",
                    "Choose",
                    "Switch",
                    "Min",
                    "wmin",
                    "Normal",
                    "TNormal",
                    "Beta",
                    "Gamma",
                    "Binomial",
                    "Uniform",
                    "Sqrt",
                ]
            ),
            st.lists(inner, max_size=4),
        ).map(lambda call: f"{call[0]}({','.join(call[1])})")
    ),
    max_leaves=8,
)


def assert_loads_or_rejects(load, extension, content):
    with contextlib.suppress(fb.FinebayesError):
        assert load(extension, content).nodes


@pytest.mark.parametrize(("extension", "text"), SAMPLES, ids=[extension for extension, _ in SAMPLES])
@fuzz_settings
@given(data=st.data())
def test_mutated_text(load, extension, text, data):
    tokens = re.findall(r"[\w.]+|\s+|.", text)
    indices = st.integers(0, len(tokens) - 1)
    edits = st.tuples(indices, st.sampled_from(EDGE_CASE_TOKENS) | indices.map(tuple(tokens).__getitem__))
    for index, token in data.draw(st.lists(edits, min_size=1, max_size=3)):
        tokens[index] = token
    assert_loads_or_rejects(load, extension, "".join(tokens))


@fuzz_settings
@given(st.sampled_from(list(DISCRETE)), st.binary(max_size=40))
def test_any_bytes(load, extension, content):
    assert_loads_or_rejects(load, extension, content)


def iterate_fields(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iterate_fields(value[key])


@fuzz_settings
@given(st.sampled_from([DISCRETE["cmpx"], HYBRID["cmpx"]]), st.integers(0, 10_000), JSON)
def test_any_value_in_any_field(load, text, index, value):
    document = json.loads(text)
    fields = list(iterate_fields(document))
    container, key = fields[index % len(fields)]
    container[key] = value
    assert_loads_or_rejects(load, "json", json.dumps(document))


@fuzz_settings
@given(
    EXPRESSIONS,
    st.sampled_from(["ContinuousInterval", "IntegerInterval"]),
    st.sampled_from([None, ["0 - 1", "2 - 5"]]),
)
def test_any_expression(load, text, type, states):
    parent = make_node("p", type="Ranked", states=["a", "b"], rows=[[1], [1]])
    assert_loads_or_rejects(
        load, "cmpx", make_cmpx(parent, make_node("x", text, type=type, states=states, parents=["p"]))
    )
    assert_loads_or_rejects(
        load, "xdsl", make_xdsl(make_equation("p", "Normal(0,1)"), make_equation("x", text, "p"))
    )
