"""Process times: import, and one command-line query, compared with scripts that use the peers."""

import json
import sys
import tempfile
from pathlib import Path

import finebayes as fb
from benchmarks.hybrid_models import CASES
from benchmarks.measure import (
    FINEBAYES_COMMAND,
    format_duration,
    format_ratio,
    format_table,
    import_peer,
    run_command,
)

TITLE = "Starting up, and the command line"
ORDER = 40

PYAGRUM_SCRIPT = """\
import pyagrum as gum
engine = gum.ShaferShenoyInference(gum.loadBN({path!r}))
engine.setEvidence({{"n9": "a"}})
print([engine.posterior(f"n{{i}}").tolist() for i in range(9)])"""
PGMPY_SCRIPT = """\
import warnings
warnings.simplefilter("ignore")
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
engine = VariableElimination(BIFReader({path!r}).get_model())
print(engine.query([f"n{{i}}" for i in range(9)], {{"n9": "a"}}, joint=False, show_progress=False))"""
SAMPLER_SCRIPT = """\
import itertools
from benchmarks import samplers, hybrid_models
program = hybrid_models.CASES["twelve counts"].program
print({})"""


def build_python_command(code: str) -> tuple[str, ...]:
    return sys.executable, "-c", code


def run() -> str:
    for name in ("pyagrum", "pgmpy", "numpyro"):
        import_peer(name)
    transition = {"states": ["a", "b"], "table": [[0.9, 0.1], [0.2, 0.8]]}
    chain = {"n0": {"states": ["a", "b"], "table": [0.5, 0.5]}}
    chain |= {f"n{i}": transition | {"parents": [f"n{i - 1}"]} for i in range(1, 10)}
    with tempfile.TemporaryDirectory() as directory:
        discrete, hybrid, case = (
            str(Path(directory, "chain.bif")),
            Path(directory, "counts.yaml"),
            CASES["twelve counts"],
        )
        fb.Network(chain).save(discrete)
        hybrid.write_text(json.dumps({"nodes": case.nodes}))
        commands = {
            "`import numpy, scipy.special`": build_python_command("import numpy, scipy.special"),
            "`import finebayes`": build_python_command("import finebayes"),
            "Ten tables: `finebayes infer`": (*FINEBAYES_COMMAND, "infer", discrete, "-e", "n9=a"),
            "Ten tables: a pyAgrum script": build_python_command(PYAGRUM_SCRIPT.format(path=discrete)),
            "Ten tables: a pgmpy script": build_python_command(PGMPY_SCRIPT.format(path=discrete)),
            "Twelve counts: `finebayes infer`": (*FINEBAYES_COMMAND, "infer", hybrid, "-t", "x"),
            "Twelve counts: the same, `--method flat`": (
                *FINEBAYES_COMMAND,
                "infer",
                hybrid,
                "-t",
                "x",
                "--method=flat",
            ),
            "Twelve counts: a Sobol script, 4,096 draws": build_python_command(
                SAMPLER_SCRIPT.format("samplers.sample_sobol(program, 2**12, 0)")
            ),
            "Twelve counts: a NUTS script, 4,000 draws": build_python_command(
                SAMPLER_SCRIPT.format("list(itertools.islice(samplers.iterate_nuts(program), 8))")
            ),
        }
        times = {}
        for label, arguments in commands.items():
            first = run_command(*arguments).seconds
            times[label] = min(
                first, *(run_command(*arguments).seconds for _ in range(1 if first > 1 else 4))
            )
    baseline_seconds = times["`import numpy, scipy.special`"]
    rows = [
        (label, format_duration(seconds), format_ratio(seconds / baseline_seconds))
        for label, seconds in times.items()
    ]
    return (
        "Each row is a whole process, from its start to its exit: the best of five, or of two if it takes\n"
        "over a second. Less is better.\n\n" + format_table(("Process", "Time", "Times the first row"), rows)
    )
