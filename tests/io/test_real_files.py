"""Tests on the published models. They are skipped unless the reference cases are next to the checkout."""

import numpy as np
import pytest

import finebayes as fb
from finebayes.expressions.fold import fold_constants
from finebayes.io import files
from finebayes.io.agena.results import read_stored_results


def test_every_file_loads_and_round_trips_through_yaml(shared, tmp_path):
    paths = [path for path in (shared / "cases" / "real").iterdir() if path.stem not in ("cases", "SOURCES")]
    assert paths
    for path in paths:
        model = files.load_model(path)
        assert not model.refused
        assert not [assumption for assumption in model.assumptions if "is not read" in assumption]
        files.save_model(model, tmp_path / "copy.yaml")
        copy = files.load_model(tmp_path / "copy.yaml")
        assert list(copy.variables) == list(model.variables)
        assert (list(copy.scenarios), copy.constants) == (list(model.scenarios), model.constants)
        for original, reloaded in zip(model.variables.values(), copy.variables.values(), strict=True):
            assert (original.states, original.values) == (reloaded.states, reloaded.values)
            if original.table is None:
                assert fold_constants(original.formula) == fold_constants(reloaded.formula), original.name
            else:
                np.testing.assert_allclose(original.table, reloaded.table, atol=1e-12)


def test_stored_tables_reproduce_the_vendors_ranked_results(shared):
    path = shared / "cases" / "real" / "CarCosts.cmpx"
    net = fb.load(path, stored_tables=True)
    for scenario, stored in read_stored_results(path.read_bytes()).items():
        actual = net.infer(scenario=scenario, targets=["Maintainability"])["Maintainability"].probs
        assert actual == pytest.approx(stored["Maintainability"].probabilities, abs=1e-6)  # single precision
