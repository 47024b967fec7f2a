"""Exact inference on the bnlearn networks, compared with pyAgrum and pgmpy."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

import finebayes as fb
from benchmarks.measure import (
    extract_bif_files,
    format_duration,
    format_ratio,
    format_speedup,
    format_table,
    import_peer,
    measure_min_time,
    run_in_subprocess,
    time_call,
)
from finebayes.contraction.compiled import KERNEL_LOADER

TITLE = "Discrete networks"
ORDER = 30
TIMEOUT = 4.0
ROW_COUNT = 2000
ABSOLUTE_TOLERANCE = 1e-4  # pyAgrum reads tables in single precision

Row = dict[str, str]
Timing = tuple[float, Any]
"""The time in seconds, and a result to compare between tools."""


class Workload(NamedTuple):
    path: Path
    targets: list[str]
    rows: list[Row]
    """Forward draws of the observed nodes."""
    incomplete_rows: list[Row]
    """Further draws, each with a tenth of its cells missing."""


def build_workload(path: Path) -> Workload:
    net, rng = fb.load(path), np.random.default_rng(0)
    names = [str(name) for name in rng.permutation(sorted(net.nodes))]
    observed, targets = names[: max(1, len(names) // 10)], names[max(1, len(names) // 10) :]
    draws = net.infer(targets=observed).sample(ROW_COUNT, seed=0)
    rows = [{name: str(draws[name][i]) for name in observed} for i in range(ROW_COUNT)]
    return Workload(
        path, targets, rows[:8], [{n: s for n, s in row.items() if rng.random() > 0.1} for row in rows]
    )


def time_repeats(run_query: Callable[[Row], Any], rows: list[Row]) -> Timing:
    """Return the median time of the rows after the first, for up to a second, and the first row's result."""
    first_result, times = run_query(rows[0]), []
    for row in rows[1:]:
        times.append(time_call(run_query, row)[0])
        if sum(times) > 1:
            break
    return median(times), first_result


def measure_finebayes(workload: Workload) -> dict[str, Timing]:
    def run_query(net: fb.Network, row: Row, targets: list[str] | None = None) -> list[float]:
        posterior = net.infer(row, targets=targets)
        return [p for name in targets or workload.targets for p in posterior[name].probs.values()]

    KERNEL_LOADER.work = -math.inf
    compiled, KERNEL_LOADER.kernel = KERNEL_LOADER.kernel, None
    timings = {"first": min(time_call(run_query, fb.load(workload.path), workload.rows[0]) for _ in range(3))}
    net = fb.load(workload.path)
    timings["repeat"] = time_repeats(partial(run_query, net), workload.rows)
    timings["one"] = time_repeats(partial(run_query, net, targets=workload.targets[:1]), workload.rows)
    columns = {name: [row.get(name) for row in workload.incomplete_rows] for name in workload.rows[0]}
    count = 50 if timings["repeat"][0] > 0.025 else ROW_COUNT
    batch = partial(
        net.infer_many, {n: cells[:count] for n, cells in columns.items()}, targets=workload.targets[0]
    )
    seconds, results = time_call(batch)
    if seconds < 0.1:
        seconds = min(seconds, measure_min_time(batch))
    timings["batch"] = (
        seconds / count,
        [results[f"{workload.targets[0]}={state}"][0] for state in net.states(workload.targets[0])],
    )
    KERNEL_LOADER.kernel = compiled
    return timings | {"compiled": time_repeats(partial(run_query, net), workload.rows)}


def measure_pyagrum(workload: Workload, kind: str) -> Timing:
    pyagrum = import_peer("pyagrum")
    bn = pyagrum.loadBN(str(workload.path))

    def run_query(engine: Any, row: Row, targets: list[str] = workload.targets) -> np.ndarray:
        for name in workload.rows[0].keys() - row.keys():
            engine.eraseEvidence(name)
        engine.updateEvidence(row)
        engine.makeInference()
        return np.concatenate([engine.posterior(name).toarray() for name in targets])

    if kind == "first":
        runs = [
            time_call(lambda: run_query(pyagrum.ShaferShenoyInference(bn), workload.rows[0]))
            for _ in range(3)
        ]
        return min(runs, key=lambda run: run[0])
    engine = pyagrum.ShaferShenoyInference(bn)
    if kind == "repeat":
        return time_repeats(partial(run_query, engine), workload.rows)
    engine.setTargets({workload.targets[0]})
    return time_repeats(
        partial(run_query, engine, targets=workload.targets[:1]), workload.incomplete_rows[:20]
    )


def measure_pgmpy(workload: Workload) -> Timing:
    """Build the pgmpy network from the loaded tables, because its BIF reader is slow, and time it."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    variables = fb.load(workload.path).model.variables
    model = DiscreteBayesianNetwork([(parent, name) for name, v in variables.items() for parent in v.parents])
    model.add_nodes_from(variables)
    for name, v in variables.items():
        states = {n: list(variables[n].states) for n in (name, *v.parents)}
        entries = v.table.reshape(-1, len(v.states)).T
        model.add_cpds(
            TabularCPD(name, len(v.states), entries, list(v.parents), list(v.table.shape[:-1]), states)
        )
    engine = VariableElimination(model)
    return time_repeats(
        lambda row: engine.query(workload.targets[:1], row, show_progress=False).values, workload.rows
    )


def compare_tools(path: Path) -> dict[str, tuple[float, float | None]]:
    """For each kind of query, return the seconds of finebayes and of the peer (None after a timeout)."""
    workload = build_workload(path)
    peer_timings = {
        kind: run_in_subprocess(partial(measure_pyagrum, workload, kind), TIMEOUT)
        for kind in ("first", "repeat", "batch")
    }
    peer_timings |= {
        "compiled": peer_timings["repeat"],
        "one": run_in_subprocess(partial(measure_pgmpy, workload), TIMEOUT),
    }
    results = {}
    for kind, (seconds, result) in measure_finebayes(workload).items():
        if peer_timings[kind]:
            np.testing.assert_allclose(
                result, peer_timings[kind][1], atol=ABSOLUTE_TOLERANCE, err_msg=f"{path.stem} {kind}"
            )
        results[kind] = seconds, peer_timings[kind][0] if peer_timings[kind] else None
    return results


def run() -> str:
    from finebayes.contraction.kernel import run_sweep

    import_peer("pyagrum").setNumberOfThreads(1)
    warnings.simplefilter("ignore", FutureWarning)  # pgmpy warns of its own modules
    import_peer("pgmpy.inference")
    KERNEL_LOADER.kernel = run_sweep
    results = {(len(fb.load(path).nodes), path.stem): compare_tools(path) for path in extract_bif_files()}

    kinds = ("first", "repeat", "compiled", "batch", "one")

    def format_cell(seconds: float, other_seconds: float | None) -> str:
        speedup = format_speedup(other_seconds, seconds) if other_seconds else "no peer"
        return f"{format_duration(seconds)}, {speedup}"

    rows = [
        (name, f"{size:,}", *(format_cell(*timings[k]) for k in kinds))
        for (size, name), timings in sorted(results.items())
    ]
    ratios = [
        [timings[kind][1] / timings[kind][0] for timings in results.values() if timings[kind][1]]
        for kind in kinds
    ]
    rows.append(("geometric mean", "", *(format_ratio(geometric_mean(values)) for values in ratios)))
    header = (
        "Network",
        "Nodes",
        "First",
        "Repeat",
        "Repeat, compiled",
        "Batch, per row",
        "One target (pgmpy)",
    )
    return f"""\
The networks of the bnlearn repository, with a tenth of the nodes observed at forward draws. Each cell gives
our time and the speed-up over the Shafer-Shenoy engine of pyAgrum {version("pyagrum")} on one thread; in
the last column, over the variable elimination of pgmpy {version("pgmpy")}. Answers are compared as they are
timed.

- **First**: every other marginal, on a freshly loaded network, planning included. Best of three.
- **Repeat**: the same nodes observed at new values. Median.
- **Repeat, compiled**: the same once Numba is loaded, which a process does after about
  2e8 counted operations of such repeats.
- **Batch**: one target for {ROW_COUNT:,} independent draws (50 on the most expensive network), a tenth of
  the cells empty, through `infer_many`. pyAgrum answers them one by one.
- **One target**: a repeat for one target.

"No peer" means that the peer did not finish its runs in {TIMEOUT:.0f} s; the means leave those out.
pyAgrum cannot read `child`.

{format_table(header, rows)}"""
