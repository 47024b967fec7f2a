import warnings

import numpy as np
import pytest

import finebayes as fb
from tests.io.samples import BIF, DISCRETE, HYBRID, make_cmpx, make_node

FORMATS = ["bif", "xmlbif", "net", "xdsl", "uai"]
SPECIAL_NAMES = [
    "< 5 %",
    'say "a"; }',
    "1.5",
    "a\\b\nc",
    "é",
    "e",
    "table",
    " ",
    "<&]]>",
    "雨",
    "1e5",
    "\x00",
    "s_",
]


def make_network_with_special_names():
    rng = np.random.default_rng(1)
    return fb.Network(
        {
            "a b": {
                "states": SPECIAL_NAMES,
                "table": rng.dirichlet(np.ones(len(SPECIAL_NAMES))).tolist(),
                "label": 'A "b"; <c>',
            },
            "a_b": {"states": ["1", "01"], "table": [1e-30, 1]},
            "type": {
                "states": ["x y", "x_y", "x-y"],
                "parents": ["a b", "a_b"],
                "table": rng.dirichlet(np.ones(3), (len(SPECIAL_NAMES), 2)).tolist(),
            },
        }
    )


def infer_summaries(net, **options):
    post = net.infer(**options)
    return [x for m in post.values() for x in (m.probs.values() if m.states else (m.mean(), m.std()))]


@pytest.mark.parametrize("extension", [*FORMATS, "yaml", "BIF.gz", "yml.gz"])
def test_a_round_trip_keeps_the_tables(load, tmp_path, extension):
    net = load("uai" if extension == "uai" else "bif", DISCRETE["uai" if extension == "uai" else "bif"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net.save(tmp_path / f"copy.{extension}")
    copy = fb.load(tmp_path / f"copy.{extension}")
    assert copy.nodes == net.nodes
    for name, variable in net.model.variables.items():
        assert (copy.states(name), copy.parents(name)) == (variable.states, variable.parents)
        np.testing.assert_allclose(copy.model.variables[name].table, variable.table, rtol=1e-15)


@pytest.mark.parametrize("extension", FORMATS[:4])
def test_changed_names_are_reported_and_restored(tmp_path, extension):
    net = make_network_with_special_names()
    with pytest.warns(UserWarning, match="changed names"):
        net.save(tmp_path / f"copy.{extension}")
    copy = fb.load(tmp_path / f"copy.{extension}")
    assert [(name, copy.states(name)) for name in copy.nodes] == [
        (name, net.states(name)) for name in net.nodes
    ]
    assert infer_summaries(copy, evidence={"type": "x y"}) == pytest.approx(
        infer_summaries(net, evidence={"type": "x y"})
    )
    assert copy.infer()["a b"].label.replace(",", ";") == "A 'b'; <c>"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "extension", ["bif", "bifxml", "net"]
)  # its XDSL and UAI readers reverse the parents
def test_pyagrum_reads_our_files_and_agrees(tmp_path, extension):
    gum = pytest.importorskip("pyagrum")
    net = make_network_with_special_names()
    net.save(tmp_path / f"copy.{extension}")
    engine = gum.LazyPropagation(gum.loadBN(str(tmp_path / f"copy.{extension}")))
    engine.setEvidence({2: 1})
    pyagrum_marginals = np.concatenate([engine.posterior(i).toarray() for i in range(3)])
    assert pyagrum_marginals == pytest.approx(
        infer_summaries(net, evidence={"type": "x_y"}), abs=1e-6
    )  # single precision


@pytest.mark.parametrize("extension", ["bif", "net"])
def test_pyagrum_agrees_on_a_discretised_model_with_a_constant(tmp_path, extension):
    gum = pytest.importorskip("pyagrum")
    net = fb.Network({"rate": "2", "x": "Exponential(rate=rate)", "y": "Normal(x, 1)"}).discretize(bins=6)
    with pytest.warns(UserWarning, match="changed names|two states"):
        net.save(tmp_path / f"copy.{extension}")
    engine = gum.LazyPropagation(gum.loadBN(str(tmp_path / f"copy.{extension}")))
    engine.setEvidence({"y": 3})
    expected = infer_summaries(net, evidence={"y": net.states("y")[3]}, targets=["x"])
    assert infer_summaries(fb.load(tmp_path / f"copy.{extension}")) == pytest.approx(infer_summaries(net))
    assert engine.posterior("x").toarray() == pytest.approx(expected, abs=1e-6)  # single precision


@pytest.mark.parametrize("extension", HYBRID)
def test_imported_models_round_trip_through_yaml(load, tmp_path, extension):
    net = load(extension, HYBRID[extension])
    net.save(tmp_path / "copy.yaml")
    copy = fb.load(tmp_path / "copy.yaml")
    assert (copy.nodes, copy.assumptions) == (net.nodes, net.assumptions)
    for scenario in (None, *net.scenarios):
        assert infer_summaries(copy, scenario=scenario) == pytest.approx(
            infer_summaries(net, scenario=scenario), abs=1e-9
        )


def test_yaml_keeps_a_refused_node_refused(load, tmp_path):
    nodes = (
        make_node("x", "Uniform(3,1)"),
        make_node("y", "Normal(x,1)", parents="x"),
        make_node("z", "Probit(1)"),
    )
    load("cmpx", make_cmpx(*nodes, make_node("fine", "Arithmetic(2)"))).save(tmp_path / "copy.yaml")
    copy = fb.load(tmp_path / "copy.yaml")
    assert copy.infer(targets=["fine"])["fine"].mean() == 2
    for target, message_pattern in (("y", "'x'.*Uniform"), ("z", "'z'.*Probit")):
        with pytest.raises(fb.ModelError, match=message_pattern):
            copy.infer(targets=[target])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("extension", FORMATS[:4])
def test_formulas_of_discrete_nodes_become_tables(tmp_path, extension):
    causes = {f"c{i}": {"states": ["no", "yes"], "table": [0.9, 0.1]} for i in range(30)}
    effect = f"noisy_or(0.01, {', '.join(f'{name}, 0.3' for name in causes)})"
    net = fb.Network({**causes, "effect": effect, "count": "c0 + c1 + Binomial(2, 0.5)", "many": "count > 2"})
    net.save(tmp_path / f"copy.{extension}")
    post = fb.load(tmp_path / f"copy.{extension}").infer()
    assert post["effect"].probs["false"] == pytest.approx(0.99 * 0.97**30)
    assert post["many"].probs["true"] == pytest.approx(0.18 * 0.25 + 0.01 * 0.75)


def test_omitted_features_are_reported(tmp_path):
    net = fb.Network({"x": {"states": ["a", "b"], "table": [0.5, 0.5]}}, scenarios={"seen": {"x": "a"}})
    with pytest.warns(UserWarning, match="omits: scenarios.*UAI has no names"):
        net.save(tmp_path / "copy.uai")


@pytest.mark.parametrize("extension", ["bif", "xml", "yaml"])
def test_credal_set_round_trips(load, tmp_path, extension):
    net = load("bif", BIF.replace("{ }", "{ property credal-set total-variation 0.125; }"))
    net.save(tmp_path / f"copy.{extension}")
    assert fb.load(tmp_path / f"copy.{extension}").infer().declared == ("variation", 0.125)


@pytest.mark.parametrize(
    ("nodes", "name", "message_pattern"),
    [
        ({"x": "Normal(0, 1)"}, "copy.bif", "'x'.*discretize"),
        ({"x": {"states": ["a", "b"], "table": [0.5, 0.5], "data": ["a"]}}, "copy.net", "'x' has data"),
        ({"x": "Normal(0, 1)"}, "copy.cmpx", "End the name in .yaml"),
    ],
)
def test_a_refused_save_writes_nothing(tmp_path, nodes, name, message_pattern):
    with pytest.raises(fb.ModelError, match=message_pattern):
        fb.Network(nodes).save(tmp_path / name)
    assert not list(tmp_path.iterdir())
