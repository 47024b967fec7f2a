"""Small models in each format. The discrete ones all define the same network."""

import json

import numpy as np

# P(c | a, b), with the axes (a, b, c). All rows differ, so a wrong axis order changes the result.
TABLE = np.array([[[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], [[0.4, 0.6], [0.55, 0.45], [0.6, 0.4]]])
FLAT = " ".join(map(str, TABLE.ravel()))

BIF = """network demo { }
variable a { type discrete [ 2 ] { no, yes }; }
variable b { type discrete [ 3 ] { low, mid, high }; }
variable c { type discrete [ 2 ] { off, on }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b ) { table 0.5, 0.3, 0.2; }
probability ( c | a, b ) {
  (yes, high) 0.6, 0.4;
  (no, low) 0.1, 0.9;
  (yes, low) 0.4, 0.6;
  (no, mid) 0.2, 0.8;
  (yes, mid) 0.55, 0.45;
  (no, high) 0.3, 0.7;
}
"""

NET = """% A comment, with a "quote
net { node_size = (80 40); }
node a { label = "Share in %"; states = ("no" "yes"); }
discrete node b { states = ("low" "mid" "high"); }
node c { states = ("off" "on"); HR_Group = "0"; }
potential (a) { data = (0.25 0.75); }
potential (b |) { data
  = (0.5 0.3 0.2); }
potential (c | a b) { data = (((0.1 0.9) (0.2 0.8) (0.3 0.7))  % a = no
                              ((0.4 0.6) (0.55 0.45) (0.6 0.4))); }
"""

XMLBIF = f"""<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>demo</NAME>
<VARIABLE><NAME>a</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<VARIABLE><NAME>b</NAME><OUTCOME>low</OUTCOME><OUTCOME>mid</OUTCOME><OUTCOME>high</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME> c </NAME><OUTCOME>off</OUTCOME><OUTCOME>on</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>{FLAT}</TABLE></DEFINITION>
</NETWORK></BIF>
"""

UAI = f"BAYES\n3\n2 3 2\n3\n1 0\n3 0 1 2  # the child is last\n1 1\n2 0.25 0.75\n12 {FLAT}\n3 0.5 0.3 0.2\n"


def make_xdsl(*nodes, trailer=""):
    body = "\n".join(nodes)
    return f'<?xml version="1.0"?>\n<smile version="1.0" id="demo"><nodes>\n{body}\n</nodes>{trailer}</smile>'


def make_discrete_node(name, states, parents="", kind="cpt", **children):
    state_elements = "".join(f'<state id="{state}"/>' for state in states.split())
    child_elements = "".join(f"<{tag}>{text}</{tag}>" for tag, text in children.items())
    return f'<{kind} id="{name}">{state_elements}<parents>{parents}</parents>{child_elements}</{kind}>'


def make_equation(name, text, parents="", upper_edges=()):
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    intervals = "".join(f'<interval upper="{upper}"/>' for upper in upper_edges)
    return (
        f'<equation id="{name}"><parents>{parents}</parents><definition lower="0" upper="1">{name}={text}'
        f"</definition><discretization>{intervals}</discretization></equation>"
    )


XDSL = make_xdsl(
    make_discrete_node("a", "no yes", probabilities="0.25 0.75"),
    make_discrete_node("b", "low mid high", probabilities="0.5 0.3 0.2"),
    make_discrete_node("c", "off on", "a b", probabilities=FLAT),
)


def make_node(
    id,
    *expressions,
    type="ContinuousInterval",
    states=None,
    parents=(),
    partitions=(),
    rows=None,
    **extra_fields,
):
    """An AgenaRisk node, simulated unless it has states."""
    table = {"type": "Partitioned" if partitions else "Expression" if expressions else "Manual"}
    table |= {"expressions": list(expressions), "partitions": list(partitions), "probabilities": rows}
    configuration = {
        "type": type,
        "simulated": states is None,
        "states": states,
        "table": table,
        **extra_fields,
    }
    return {"id": id, "configuration": configuration, "parents": parents or partitions}


def make_network(id, *nodes):
    links = [{"parent": parent, "child": child["id"]} for child in nodes for parent in child["parents"]]
    without_parents = [{key: value for key, value in child.items() if key != "parents"} for child in nodes]
    return {"id": id, "nodes": without_parents, "links": links}


def make_observation(node_id, *values, network_id="net", **extra_fields):
    entries = [{"value": v[0], "weight": v[1]} if isinstance(v, tuple) else {"value": v} for v in values]
    return {"network": network_id, "node": node_id, "entries": entries, **extra_fields}


def make_cmpx(*nodes, **extra_fields):
    return json.dumps({"model": {"networks": [make_network("net", *nodes)], **extra_fields}})


CMPX = make_cmpx(
    make_node(
        "c", type="Boolean", states=["off", "on"], parents=["a", "b"], rows=TABLE.reshape(-1, 2).T.tolist()
    ),
    make_node("b", type="Labelled", states=["low", "mid", "high"], rows=[[5], [3], [2]]),
    make_node("a", type="Boolean", states=["no", "yes"], rows=[[0.25], [0.75]]),
)
DISCRETE = {"bif": BIF, "net": NET, "xmlbif": XMLBIF, "uai": UAI, "xdsl": XDSL, "cmpx": CMPX}

HYBRID = {
    "net": """net { }
node s { states = ("a" "b"); }
continuous node x { }
continuous node y { }
continuous node z { }
potential (s) { data = (0.25 0.75); }
potential (x | s) { data = (normal (0, 4) normal (-2, 1E0)); }
potential (y | x) { data = normal (3 - 0.5 * x, 0.25); }
potential (z | x y) { data = normal (x + 2 * y, 0); }
""",
    "xdsl": make_xdsl(
        make_discrete_node("s", "yes no", probabilities="0.25 0.75"),
        make_equation("x", "Choose(s, Normal(0, 2), 0.5*Uniform(0, 4)+1)", "s", upper_edges=(0, 2, 3)),
        make_discrete_node(
            "t", "u v", "x s", probabilities="0.9 0.1 0.8 0.2 0.7 0.3 0.6 0.4 0.5 0.5 0.4 0.6"
        ),
        make_discrete_node("m", "u v", "s", "noisymax", strengths="0 1", parameters="0.8 0.2 0 1 0.1 0.9"),
        make_discrete_node("d", "u v", "s", "deterministic", resultingstates="v u"),
        trailer='<cases><case name="seen"><evidence node="s" state="no"/></case></cases>',
    ),
    "cmpx": json.dumps(
        {
            "model": {
                "networks": [
                    make_network(
                        "first net",
                        make_node("r", "TNormal(.4,0.1,0,1)", type="Ranked", states=["Low", "Mid", "High"]),
                        make_node("x", "Normal(k*r,1)", parents=["r"], variables=[{"name": "k", "value": 2}]),
                        make_node(
                            "n",
                            "Poisson(1)",
                            "Poisson(2)",
                            "Poisson(3)",
                            type="IntegerInterval",
                            partitions=["r"],
                        ),
                    ),
                    make_network(
                        "second",
                        make_node(
                            "in", "Normal(0,1000000)", states=["0.0 - 1.0", "1.0 - Infinity"], input=True
                        ),
                        make_node(
                            "big",
                            'Comparative(if(in>1,"Y","N"))',
                            type="Boolean",
                            states=["N", "Y"],
                            parents=["in"],
                        ),
                    ),
                ],
                "links": [
                    {
                        "sourceNetwork": "first net",
                        "sourceNode": "x",
                        "targetNetwork": "second",
                        "targetNode": "in",
                        "type": "Marginals",
                    }
                ],
                "dataSets": [
                    {
                        "id": "seen",
                        "observations": [
                            make_observation("r", ("Low", 1), ("High", 3), network_id="first net"),
                            make_observation("x", "4", network_id="first net", constantName="k"),
                        ],
                    }
                ],
            }
        }
    ),
}
