"""No reader silently ignores an attribute or element that is not on its allow-list."""

import pytest

import finebayes as fb
from tests.io.samples import DISCRETE


def load_edited(load, extension, old, new):
    assert old in DISCRETE[extension]
    return load(extension, DISCRETE[extension].replace(old, new, 1))


@pytest.mark.parametrize(
    ("extension", "old", "new", "construct"),
    [
        ("xdsl", '<cpt id="c"', '<cpt id="c" scale="2"', "attribute scale in <cpt>"),
        ("xdsl", '<cpt id="c"', '<cpt id="c" dynamic="loop"', "dynamic"),
        ("xdsl", '<state id="on"', '<state id="on" value="2"', "attribute value in <state>"),
        ("xdsl", '<state id="off"/><state id="on"/>', "<state/><state/><edges>0 1 2</edges>", "<edges>"),
        ("xdsl", "<parents>a b", "<probabilities/><parents>a b", "second element <probabilities>"),
        ("xmlbif", "<FOR>c</FOR>", "<FOR>c</FOR><DEFAULT>0.5 0.5</DEFAULT>", "<default>"),
        ("xmlbif", "<NAME> c </NAME>", "<NAME>c</NAME><OBSERVED>1</OBSERVED>", "<observed>"),
        ("xmlbif", "<FOR>c</FOR>", "<FOR>c</FOR><PROPERTY>credal-set</PROPERTY>", "credal-set"),
        ("xmlbif", '"nature"><NAME> c', '"gaussian"><NAME> c', "gaussian"),
        ("bif", "{ off, on };", "{ off, on }; property credal-set total-variation 0.1;", "credal-set"),
        ("bif", "(no, low)", "property credal-set; (no, low)", "credal-set"),
        ("net", 'HR_Group = "0";', "scale = 2;", "attribute scale"),
        ("net", 'HR_Group = "0";', "subtype = ordinal;", "subtype ordinal"),
        ("net", 'HR_Group = "0";', "state_values = (1 2);", "state_values"),
        ("net", "(c | a b) {", "(c | a b) { leak = (0.1 0.9);", "attribute leak"),
        ("cmpx", '"simulated"', '"lowerBound": 0, "simulated"', "'lowerBound' in configuration"),
        ("cmpx", '"partitions"', '"noise": 0.1, "partitions"', "'noise' in table"),
        ("cmpx", '"partitions"', '"pvalues": "diagonal", "partitions"', "pvalues"),
    ],
)
def test_unknown_construct_in_a_node_refuses_that_node(load_and_round_trip, extension, old, new, construct):
    net = load_edited(load_and_round_trip, extension, old, new)
    assert net.infer(targets=["a"])["a"].probs["no"] == 0.25
    with pytest.raises(fb.ModelError, match=f"'c'.*{construct}"):
        net.infer()


@pytest.mark.parametrize(
    ("extension", "old", "new", "construct"),
    [
        ("xdsl", "<smile ", '<smile seed="1" ', "attribute seed in <smile>"),
        ("xdsl", "</nodes>", "</nodes><solver/>", "<solver>"),
        ("xmlbif", "<NAME>demo</NAME>", "<NAME>demo</NAME><SOLVER/>", "<solver>"),
        ("xmlbif", 'VERSION="0.3"', 'VERSION="0.5"', "version 0.5"),
        ("net", "net {", "net { seed = 1;", "attribute seed"),
        ("cmpx", '"networks"', '"seed": 1, "networks"', "'seed' in model"),
        ("cmpx", '"parent"', '"lag": 1, "parent"', "'lag' in links"),
    ],
)
def test_unknown_file_setting_is_reported(load, extension, old, new, construct):
    (assumption,) = load_edited(load, extension, old, new).assumptions
    assert construct in assumption


@pytest.mark.parametrize(
    ("extension", "old", "new"),
    [
        (
            "xdsl",
            '<cpt id="c">',
            '<cpt id="c" diagtype="observation" ranked="true"><obscost><costs/></obscost>',
        ),
        ("xdsl", '<state id="on"', '<state id="on" label="F1" fault="true"'),
        ("xdsl", "<smile ", '<smile xmlns:x="urn:x" x:schemaLocation="smile.xsd" numsamples="9" '),
        ("xmlbif", "<FOR>c</FOR>", "<FOR>c</FOR><PROPERTY>position = (1, 2)</PROPERTY>"),
        ("net", 'HR_Group = "0";', 'ID = "c"; position = (1 2); subtype = label; DSLxFAULT_STATES = (0 0);'),
        ("net", "(c | a b) {", "(c | a b) { experience = ((1 1 1) (1 1 1)); fading = ((1 1 1) (1 1 1));"),
        ("cmpx", '"simulated"', '"simulationConvergence": 0.1, "output": true, "extra": null, "simulated"'),
    ],
)
def test_cosmetic_constructs_change_nothing(load, extension, old, new):
    net = load_edited(load, extension, old, new)
    assert not net.assumptions
    assert net.infer()["c"].probs == load(extension, DISCRETE[extension]).infer()["c"].probs


def test_repeated_hugin_table_is_rejected(load):
    with pytest.raises(fb.ModelError, match="line 6: the block sets data twice"):
        load_edited(load, "net", "data = (0.25 0.75);", "data = (0.25 0.75); data = (1 0);")
