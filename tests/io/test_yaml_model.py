import contextlib
import random

import numpy as np
import pytest
import yaml

import finebayes as fb
from finebayes.errors import EvidenceError, FinebayesError, ModelError
from finebayes.frontend.build import build_model
from finebayes.frontend.evidence import parse_evidence
from finebayes.frontend.schema import parse_model_spec
from finebayes.io import evidence_file
from finebayes.io.yaml_model import format_yaml_model, read_yaml_model
from finebayes.ir.variable import FALSE_TRUE

FULL_MODEL = """\
name: Plant
assumptions: [One guess.]
robust: {k: 2}
constants: {deductible: 800}
nodes:
  weather: {states: [no, 01], table: [0.9, 0.1], label: Wetter für morgen}
  rate: Gamma(2, scale=1)
  size:
    parents: [weather]
    cases: {no: "LogNormal(7, 1)", 01: "truncate(LogNormal(8, 1.2), 0, inf)"}
  large: max(size - deductible, 0) > 1e4 and weather == "01"
  life: {formula: Exponential(rate=rate), data: [0.4, ">2"]}
  buy: {values: [1, 5], table: [logistic(rate), logistic(-rate)]}
  skill: {states: [low, high], intervals: ranked, formula: "Beta(1, 2)"}
  team: {intervals: [[1, 2], [3, 9]], integer: true, formula: Poisson(4 * skill)}
  worst: {states: [bad, fine], parents: [weather], noisy_max: [[[0, 1], [0.8, 0.2]]], leak: [0.1, 0.9]}
  copy: marginal(rate) + probability_of(large, "true")
  odd: {refusal: It uses Steps.}
scenarios:
  storm: {weather: {no: 0.2, 01: 1}, deductible: 100, skill: [low]}
  none: {}
"""


def assert_same_variables(first, second):
    assert list(first.variables) == list(second.variables)
    for one, other in zip(first.variables.values(), second.variables.values(), strict=True):
        assert (one.formula, one.states, one.values, one.data) == (
            other.formula,
            other.states,
            other.values,
            other.data,
        )
        np.testing.assert_equal(one.table, other.table)


def test_round_trip():
    model = build_model(read_yaml_model(FULL_MODEL))
    copy = build_model(read_yaml_model(format_yaml_model(model.spec)))
    assert_same_variables(model, copy)
    assert model.variables["weather"].states == ("no", "01") and model.variables["large"].states == FALSE_TRUE
    assert (copy.spec.robust, copy.spec.name, copy.assumptions[0]) == (("k", 2), "Plant", "One guess.")
    assert copy.scenarios == model.scenarios


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark_and_crlf(encoding):
    assert_same_variables(
        build_model(read_yaml_model(FULL_MODEL.replace("\n", "\r\n").encode(encoding))),
        build_model(read_yaml_model(FULL_MODEL)),
    )


def test_strings_are_not_resolved_to_other_types():
    texts = [
        "no",
        "null",
        "*a",
        "!!python/none",
        "a: b",
        "# c",
        "1_0",
        "2020-01-01",
        " x\ny ",
        "(0",
        "5]",
        "~",
        "\x07",
    ]
    nodes = {text: {"states": texts, "table": np.eye(len(texts))[0], "label": text} for text in texts}
    written = format_yaml_model(parse_model_spec({"nodes": nodes}))
    for text, node in read_yaml_model(written).nodes.items():
        assert (node.label, node.states) == (text, tuple(texts))
    assert list(yaml.safe_load(written)["nodes"]) == texts


def test_states_may_contain_unmatched_brackets():
    assert read_yaml_model("nodes: {x: {states: [(0-5, (5-9], table: [1, 0]}}").nodes["x"].states == (
        "(0-5",
        "(5-9",
    )


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("", "no nodes"),
        ("x: Normal(0, 1)", "under `nodes:`"),
        ("nodes:\n  a: 1\n  a: 2", "line 3.*'a' is given twice"),
        ("nodes:\n  a: &one 1\n  b: *one", "line 3.*alias"),
        ("nodes:\n  a: !!python/name:os.system", "tag"),
        ("nodes: {a: Normal(0, 1)}", "quotes"),
        ("nodes: {a: Normal(0, 1), b: Normal(0, 1)}", "quotes"),
        ("nodes:\n  a: {states: [u, v], table: [min(x, 1), 1 - min(x, 1)]}", "line 2.*quotes"),
        ("nodes:\n  a: 1\n  b: {state: [u]}", "line 3: Node 'b'.*'states'"),
        ("nodes:\n\ta: 1", "line 2.*spaces"),
        ("nodes: {a: 1}\n---\nnodes: {b: 1}", "second document"),
        ("nodes: {a: 1}\nscenarios:\n  s:\n    a: >2\n", "line 4.*Quote the range"),
        ("nodes: {inf: 0.02, price: 1 + inf}", "infinity"),
        ("nodes: {[a]: 1}", "key must be text"),
        ("nodes: {é: 1}".encode("latin-1"), "UTF-8"),
        ("[" * 500, "nested"),
        ("[" * 100_000, "nesting"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_invalid_file_is_rejected(text, message_pattern):
    with pytest.raises(ModelError, match=f"plant.yaml.*{message_pattern}"):
        build_model(read_yaml_model(text, "plant.yaml"))


def test_data_below_a_refused_node_is_not_ignored(load):
    nodes = """
      mean: Normal(0, 1)
      bias: {refusal: It uses Steps.}
      measurement: {formula: "Normal(mean + bias, 1)", data: [3]}
    """
    with pytest.raises(fb.ModelError, match=r"'bias'.*Steps"):
        load("yaml", f"nodes:{nodes}").infer(targets=["mean"])


def mutate_text(rng, text):
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(text)), rng.randrange(len(text))
        patch = rng.choice(
            ["", text[other : other + rng.randrange(12)], *"[]{},:\"'-0(\n", "inf", "nan", "[]", "{}"]
        )
        text = text[:start] + patch + text[start + rng.choice([0, 1, 1, 3, 8]) :]
    return text


def test_mutated_file_loads_or_raises_finebayes_error():
    rng, built_count = random.Random(0), 0
    for _ in range(1500):
        with contextlib.suppress(FinebayesError):
            model = build_model(read_yaml_model(mutate_text(rng, FULL_MODEL)))
            built_count += 1
            parse_evidence(model, {}, "storm")
    assert built_count > 20


def test_evidence_file(tmp_path):
    path = tmp_path / "seen.json"
    path.write_text('{"x": 1e3,\n\t"w": ["no", "null"], "big": true, "y": null, "z": {"a": 0.2}}')
    assert evidence_file.read_evidence(path) == {
        "x": "1e3",
        "w": ["no", "null"],
        "big": "true",
        "y": None,
        "z": {"a": "0.2"},
    }
    path.write_text("- x")
    with pytest.raises(EvidenceError, match="mapping"):
        evidence_file.read_evidence(path)
