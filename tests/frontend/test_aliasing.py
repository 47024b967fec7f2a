"""A network shares nothing that its caller can change."""

import pickle

import numpy as np

import finebayes as fb


def test_a_network_does_not_change_with_its_arguments():
    table, row, data, states = np.array([0.3, 0.7]), ["p", "1 - p"], [[0, 1]], ["a"]
    nodes = {
        "x": {"states": ["a", "b"], "table": table},
        "y": {"states": ["a", "b"], "table": row},
        "z": {"formula": "Poisson(1)", "data": data},
    }
    net = fb.Network(nodes, constants={"p": 0.2}, scenarios={"s": {"y": states, "p": 0.4}})
    expected = pickle.loads(pickle.dumps(net)).infer(scenario="s").to_dict()
    table[:], row[:], data[0][:], states[:] = [1, 0], [1, 0], [5], ["b"]
    net.scenarios["s"]["y"].append("b")
    net.constants["p"] = 1
    for network in (net, pickle.loads(pickle.dumps(net))):
        actual = network.infer(scenario="s").to_dict()
        assert (actual["nodes"], actual["log_evidence"]) == (expected["nodes"], expected["log_evidence"])
