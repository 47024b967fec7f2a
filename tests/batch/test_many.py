import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import polars
import pyarrow
import pytest

import finebayes as fb
from finebayes.batch import job, stream

TESTS, ILL = ["pos", None, "neg", "", "pos", math.nan], [1 / 3, 0.1, 1 / 73, 0.1, 1 / 3, 0.1]


def test_a_dict_gives_a_dict_and_empty_cells_are_unobserved(clinic):
    results = fb.load(clinic).infer_many({"test": TESTS}, targets=["ill", "test"])
    assert list(results) == ["ill=no", "ill=yes", "test=neg", "test=pos", "log_evidence", "problem"]
    np.testing.assert_allclose(results["ill=yes"], ILL)
    np.testing.assert_allclose(results["test=pos"], [1, 0.27, 0, 0.27, 1, 0.27])
    np.testing.assert_allclose(np.exp(results["log_evidence"]), [0.27, 1, 0.73, 1, 0.27, 1])
    assert not any(results["problem"])


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_pandas_keeps_its_index(clinic, dtype):
    table = pandas.DataFrame({"id": range(6), "test": pandas.array(TESTS, dtype=dtype)}, index=list("aabbcc"))
    results = fb.load(clinic).infer_many(table, targets="ill", keep="id")
    assert list(results.index) == list("aabbcc") and list(results["id"]) == list(range(6))
    np.testing.assert_allclose(results["ill=yes"], ILL)


def test_pandas_column_names_need_not_be_strings(clinic):
    table = pandas.DataFrame({"test": ["pos", "neg"], 7: ["a", "b"]}, index=[5, 3])
    results = fb.load(clinic).infer_many(table, targets="ill", keep=[7])
    assert results[7].to_dict() == {5: "a", 3: "b"}
    assert results["ill=yes"].to_dict() == pytest.approx({5: 1 / 3, 3: 1 / 73})


@pytest.mark.parametrize("create_table", [polars.DataFrame, pyarrow.table])
def test_result_has_the_type_of_the_input(clinic, create_table):
    table = create_table({"id": list(range(5)), "test": TESTS[:5]})
    results = fb.load(clinic).infer_many(table, targets="ill", keep="id")
    assert type(results) is type(table) and results["id"].equals(table["id"])
    np.testing.assert_allclose(results["ill=yes"], ILL[:5])


@pytest.mark.parametrize("kind", [dict, pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_no_rows_give_no_rows(clinic, kind):
    assert len(fb.load(clinic).infer_many(kind({"test": []}))["ill=yes"]) == 0


def test_lists_weights_and_a_scenario(clinic):
    cells = [["neg", "pos"], {"neg": 0, "pos": 4}, "neg", None]
    results = fb.load(clinic).infer_many({"test": cells}, targets="ill", scenario="screened")
    np.testing.assert_allclose(results["ill=yes"], [0.1, 1 / 3, 1 / 73, 1 / 3])
    np.testing.assert_allclose(np.exp(results["log_evidence"]), [1, 4 * 0.27, 0.73, 0.27])


def test_invalid_rows_get_a_problem_and_do_not_affect_others(clinic):
    table = {"ill": ["no", "no", "no", "yes", "no"], "rash": ["none", "bad", "purple", "none", "bad"]}
    results = fb.load(clinic).infer_many(table, targets="test")
    np.testing.assert_allclose(results["test=pos"], [0.2] + [math.nan] * 4)
    good, conflict, unknown, other_conflict, same_conflict = results["problem"]
    assert not good and "purple" in unknown and same_conflict == conflict
    assert (
        "'ill' = 'no' and 'rash' = 'bad'" in conflict
        and "'ill' = 'yes' and 'rash' = 'none'" in other_conflict
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"tset": ["pos"]}, {}, "Did you mean 'test'"),
        ({"test": ["pos"], "Test ": ["pos"]}, {}, "Two columns"),
        ({"test": ["pos"], "ill": []}, {}, "0 rows"),
        ({"test": "pos"}, {}, "must be a list"),
        ([{"test": "pos"}], {}, "dict of columns"),
        (pandas.DataFrame([["pos", "neg"]], columns=["test", "test"]), {}, "duplicate column"),
        (polars.LazyFrame({"test": ["pos"]}), {}, "LazyFrame"),
        ({}, {}, "no columns"),
        ({"test": ["pos"]}, {"tol": 2}, "tol"),
        ({"test": ["pos"]}, {"tolerance": 0.1}, "no option 'tolerance'"),
        ({"test": ["pos"]}, {"keep": ["id"]}, "no column 'id'"),
        ({"test": ["pos"]}, {"executor": 2}, "Executor"),
    ],
)
def test_invalid_table_raises_an_error_that_names_the_cause(clinic, table, options, message):
    with pytest.raises(fb.FinebayesError, match=message):
        fb.load(clinic).infer_many(table, **options)


@pytest.mark.parametrize("threads", [0, 2])
def test_hybrid_rows_are_within_tol_across_blocks(gauge, threads, monkeypatch):
    monkeypatch.setattr(stream, "_MAX_BLOCK_ROWS", 4)
    table = {"y": np.array([600, 600, math.nan, -900, 600, 300]), "z": [None, 300, None, "far", None, 0]}
    with ThreadPoolExecutor(2) as pool:
        results = fb.load(gauge).infer_many(table, targets="x", executor=pool if threads else None)
    np.testing.assert_allclose(results["x.mean"], [300, 300, 0, math.nan, 300, 100], atol=0.57)  # tol sds
    np.testing.assert_allclose(results["x.sd"], 1000 / np.sqrt([2, 3, 1, math.nan, 2, 3]), rtol=1e-3)
    assert [bool(problem) for problem in results["problem"]] == [False, False, False, True, False, False]


def test_identical_hybrid_rows_are_solved_once(gauge, monkeypatch):
    solved_rows, infer = [], job.infer
    monkeypatch.setattr(
        job, "infer", lambda model, row, **options: solved_rows.append(row) or infer(model, row, **options)
    )
    results = fb.load(gauge).infer_many({"y": [">0", ">9", ">0", ">9"] * 50}, targets="x")
    assert solved_rows == [{"y": ">0"}, {"y": ">9"}]
    assert results["x.mean"][0] == results["x.mean"][198] < results["x.mean"][199]


def test_rows_that_do_not_converge_keep_their_answer_and_warn(gauge):
    with pytest.warns(fb.ConvergenceWarning, match="1 of 1 rows"):
        results = fb.load(gauge).infer_many({"y": [600]}, targets="x", method="flat", tol=1e-9, memory=1e6)
    assert results["problem"][0].startswith("Not converged")
    assert results["x.mean"][0] == pytest.approx(300, abs=100)


@pytest.mark.parametrize("name", ["alarm", "hepar2", "munin1"])
def test_rows_of_real_networks_match_single_queries(shared, name):
    net, rng = fb.load(shared / "cases" / "discrete" / f"{name}.bif.gz"), np.random.default_rng(0)
    nodes = [str(node) for node in rng.permutation(net.nodes)]
    drawn = net.infer(targets=nodes[:12]).sample(40, seed=0)
    table = {
        n: [None if rng.random() < 0.2 * (i % 2) else str(s) for s in drawn[n]]
        for i, n in enumerate(nodes[:12])
    }
    results = net.infer_many(table, targets=nodes[10:15])
    for row in range(0, 40, 13):
        post = net.infer({node: column[row] for node, column in table.items()}, targets=nodes[10:15])
        assert results["log_evidence"][row] == pytest.approx(post.log_evidence)
        for node, marginal in post.items():
            for state, probability in marginal.probs.items():
                assert results[f"{node}={state}"][row] == pytest.approx(probability, abs=1e-12)
