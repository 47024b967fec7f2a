import codecs
import gzip
import os

import numpy as np
import pytest

import finebayes as fb
from finebayes import atomic
from finebayes.io import files
from tests.io.samples import BIF, DISCRETE, TABLE, UAI, XMLBIF

ENCODING_VARIANTS = {
    "clean": lambda data: data,
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: data.replace(b"\n", b"\n\n \t\n") + b"\n\n",
}


@pytest.mark.parametrize("variant", ENCODING_VARIANTS)
@pytest.mark.parametrize("extension", DISCRETE)
def test_every_format_reads_the_same_table(load, extension, variant):
    net = load(extension, ENCODING_VARIANTS[variant](DISCRETE[extension].encode()))
    a, b, c = "012" if extension == "uai" else "abc"
    assert net.parents(c) == (a, b)
    np.testing.assert_allclose(net.model.variables[c].table, TABLE, atol=1e-15)
    probability_on = np.einsum("a,b,ab", [0.25, 0.75], [0.5, 0.3, 0.2], TABLE[..., 1])
    assert list(net.infer()[c].probs.values()) == pytest.approx(
        [1 - probability_on, probability_on], abs=1e-14
    )


def test_extension_is_case_insensitive_and_may_be_gzipped(load):
    assert load("BIF.GZ", gzip.compress(BIF.encode())).nodes == ("a", "b", "c")
    assert load("Yml", "nodes: {x: 'Normal(0, 1)'}").nodes == ("x",)


@pytest.mark.parametrize(
    ("extension", "content", "message_pattern"),
    [
        ("txt", BIF, "ends in .yaml"),
        ("cmp", "", "save it as .cmpx"),
        ("dne", "bnet demo { };", "Netica"),
        ("oobn", "class demo { }", "Hugin class"),
        ("bif.gz", BIF, "gzip"),
        ("bif.gz", gzip.compress(BIF.encode())[:-20], "complete"),
        ("bif", BIF.replace("yes", "s\xed").encode("latin-1"), "line 2 is not UTF-8"),
        ("json", '{"nodes": {}}', "not an AgenaRisk model"),
        ("json", '{"model": ', "line 1 column 11"),
        ("json", '{"model": 1, "model": 2}', "'model' twice"),
        ("json", "[" * 100_000, "nests"),
        ("xml", DISCRETE["xdsl"], r"<smile>.*\.xdsl"),
        ("xml", XMLBIF[:-20], "not well-formed"),
        ("xml", '<!DOCTYPE BIF [<!ENTITY a "b">]><BIF>&a;</BIF>', "entities"),
        ("xml", XMLBIF.replace("<GIVEN>b", "<GIVEN>B"), "'B'.*Did you mean 'b'"),
        ("xml", XMLBIF.replace("0.25 0.75", "0,25 0,75"), "node 'a' contains '0,25'"),
        ("uai", UAI.replace("BAYES", "MARKOV"), "Only Bayesian networks"),
        ("uai", UAI + "7", "continues after"),
        ("uai", UAI[:-5], "node '1' has 2 entries"),
        ("uai", "BAYES 1 999999999", "too short"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_file_and_the_cause(load, extension, content, message_pattern):
    with pytest.raises(fb.ModelError, match=message_pattern) as refusal:
        load(extension, content)
    assert f"model.{extension}" in str(refusal.value)


@pytest.mark.parametrize("extension", DISCRETE)
def test_an_empty_file_is_refused(load, extension):
    with pytest.raises(fb.ModelError, match=f"model.{extension} is empty"):
        load(extension, "")


def test_missing_file_and_directory_are_rejected(tmp_path):
    (tmp_path / "directory.bif").mkdir()
    for name in ("absent.bif", "directory.bif"):
        with pytest.raises(fb.ModelError, match=f"Cannot read .*{name}"):
            fb.load(tmp_path / name)


def test_size_limit_applies_after_decompression(load, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1_000_000)
    with pytest.raises(fb.ModelError, match="more than 1 MB"):
        load("bif.gz", gzip.compress(BIF.encode() + b" " * 2_000_000))


def test_a_decision_node_stops_only_the_queries_that_need_it(load):
    net = load("xml", XMLBIF.replace('"nature"><NAME> c', '"decision"><NAME> c'))
    assert net.infer(targets=["a"])["a"].probs["no"] == 0.25
    with pytest.raises(fb.ModelError, match=r"'c'.*decision"):
        net.infer()


def test_failed_write_preserves_existing_file(tmp_path):
    path = tmp_path / "kept.txt"
    atomic.write_file(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic.replace_file(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["kept.txt"]
    assert path.read_text() == "old"
    with pytest.raises(fb.FinebayesError, match="Cannot write"):
        atomic.write_file(tmp_path / "absent" / "file.txt", "new")


def test_write_follows_symlink_and_preserves_permissions(tmp_path):
    (real := tmp_path / "real.txt").touch(0o600)
    (link := tmp_path / "link.txt").symlink_to(real)
    atomic.write_file(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)
