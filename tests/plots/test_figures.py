import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import finebayes as fb
from finebayes import examples, extras
from finebayes.plots.curve import compute_curve


@pytest.fixture(autouse=True)
def use_headless_backend():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def infer_marginal(formula):
    return fb.Network({"x": formula}).infer()["x"]


def find_collection(axes, label):
    return next(collection for collection in axes.collections if collection.get_label() == label)


def test_density_cdf_and_robust_band_match_closed_forms():
    density, cumulative = infer_marginal("Normal(3, 2)").plot(k=2).axes
    x, y = density.lines[0].get_data()
    assert y == pytest.approx(stats.norm.pdf(x, 3, 2), abs=2e-3)
    x, y = cumulative.lines[0].get_data()
    assert y == pytest.approx(stats.norm.cdf(x, 3, 2), abs=1e-3)
    band = find_collection(cumulative, "robust bounds").get_paths()[0]
    # At the median, k = 2 allows 0.2 to 0.8.
    assert band.contains_points([(3, p) for p in (0.19, 0.21, 0.79, 0.81)]).tolist() == [
        False,
        True,
        True,
        False,
    ]


def test_point_masses_are_stems_beside_the_density():
    _, stems = infer_marginal("min(max(Normal(0, 1), 0), 1)").plot(kind="density").axes
    values, masses = stems.lines[0].get_data()
    assert values.tolist() == [0, 1]
    assert masses == pytest.approx([0.5, stats.norm.sf(1)], abs=1e-3)


def test_the_mesh_is_drawn_on_request():
    x = fb.Network({"x": "Normal(0, 1)", "y": "Cauchy(x, 1)"}).infer({"y": 2}, method="mesh")["x"]
    drawn = [segment[0, 0] for segment in find_collection(x.plot(mesh=True).axes[0], "mesh").get_segments()]
    assert len(drawn) > 2 and set(drawn) <= set(x.edges())


@pytest.mark.parametrize(
    ("formula", "log"),
    [
        ("Normal(1e9, 1)", False),
        ("Cauchy(0, 1)", False),
        ("LogNormal(0, 3)", True),
        ("Beta(0.5, 0.5)", False),
        ("Poisson(3)", False),
        ("Binomial(1000000, 0.3)", False),
        ("Bernoulli(0.0001) * Exponential(mean=50)", False),
        ("5", False),
    ],
)
def test_axis_range_covers_the_mass_and_the_curve_integrates_to_it(formula, log):
    x = infer_marginal(formula)
    curve = compute_curve(x)
    visible_mass = x.cdf(curve.high) - x.cdf(np.nextafter(curve.low, -np.inf))
    area = np.trapezoid(curve.density, curve.x) if curve.density.size else 0
    assert curve.use_log_axis == log and visible_mass > 0.95
    assert area + curve.atom_masses.sum() == pytest.approx(visible_mass, abs=0.04)
    assert curve.density.size or x.kind != "mixed"


def test_posterior_has_one_panel_per_node_and_labels_are_not_mathtext(tmp_path):
    label = r"$\frac{ cost $"
    nodes = {
        "a": {"states": [label, "_b"], "table": [0.3, 0.7]},
        "x": {"formula": "Normal(0, 1)", "label": label},
    }
    figure = fb.Network(nodes).infer().plot(k=2)
    figure.savefig(tmp_path / "later.png")
    assert [axes.get_title("left") for axes in figure.axes] == ["a", label]
    assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx([0.3, 0.7])


def test_omitted_nodes_are_reported(monkeypatch):
    monkeypatch.setattr("finebayes.plots.posterior.MAX_PANELS", 2)
    posterior = fb.Network(dict.fromkeys("abc", "Bernoulli(0.5)")).infer()
    with pytest.warns(UserWarning, match="2 of 3"):
        assert "2 of 3" in posterior.plot().get_supxlabel()


def test_a_tornado_has_the_bars_of_the_analysis():
    result = fb.load(examples.path("diagnosis")).sensitivity("alarm", state="true", kinds=["entry"])
    ends = [bar.get_x() + bar.get_width() for bar in result.plot().axes[0].patches]
    assert ends == pytest.approx([bar.answers[side] for side in (0, 1) for bar in result.bars])


@pytest.mark.parametrize(
    ("name", "signature"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_a_path_saves_the_figure(tmp_path, name, signature):
    infer_marginal("Poisson(3)").plot(path=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(signature)
    assert pyplot.get_fignums() == []


def test_missing_extra_error_names_the_packages_to_install(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(fb.FinebayesError, match="pip install matplotlib") as error_info:
        infer_marginal("Poisson(3)").plot()
    assert "finebayes[" not in str(error_info.value)


def test_failed_save_preserves_the_existing_file(tmp_path, monkeypatch):
    def interrupt_save(figure, path, **options):
        path.write_bytes(b"partial")
        raise KeyboardInterrupt

    (path := tmp_path / "plot.png").write_bytes(b"previous")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", interrupt_save)
    with pytest.raises(KeyboardInterrupt):
        infer_marginal("Poisson(3)").plot(path=path)
    assert path.read_bytes() == b"previous" and list(tmp_path.iterdir()) == [path]
