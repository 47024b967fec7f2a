"""`finebayes batch` on many discrete rows, and on hybrid rows with one worker and with two."""

import json
import tempfile
from pathlib import Path

import numpy as np

import finebayes as fb
from benchmarks.hybrid_models import CASES
from benchmarks.measure import (
    FINEBAYES_COMMAND,
    format_duration,
    format_megabytes,
    format_ratio,
    format_table,
    get_case_directory,
    import_peer,
    run_command,
    run_in_subprocess,
    time_call,
)

TITLE = "Many rows"
ORDER = 50
OBSERVED = ["BP", "CVP", "EXPCO2", "HISTORY", "HRBP", "HREKG", "HRSAT", "MINVOL", "PAP", "PCWP", "PRESS"]
HYBRID_SECONDS, PILOT_ROW_COUNT = 20, 256


def write_rows(model: Path, count: int, path: Path) -> bool:
    rng, draws = np.random.default_rng(0), fb.load(model).infer(targets=OBSERVED).sample(count, seed=0)
    polars = import_peer("polars")
    columns = [polars.Series(name, list(map(str, draws[name]))) for name in OBSERVED]
    polars.DataFrame([c.scatter((rng.random(count) < 0.1).nonzero()[0], None) for c in columns]).write_csv(
        path
    )
    return True


def measure_discrete(directory: Path) -> list[tuple[str, ...]]:
    model, rows = get_case_directory("discrete") / "alarm.bif.gz", []
    for count in (100_000, 1_000_000):
        # In another process, since a child's peak memory starts from its parent's.
        run_in_subprocess(lambda count=count: write_rows(model, count, directory / "rows.csv"), 120)
        for label, arguments in (
            ("one target, to CSV", ("-t", "LVFAILURE", "-o", directory / "out.csv")),
            ("all 37 nodes, to CSV", ("-o", directory / "out.csv")),
            ("all 37 nodes, to Parquet", ("-o", directory / "out.parquet")),
        ):
            seconds, peak_bytes = run_command(
                *FINEBAYES_COMMAND, "batch", model, directory / "rows.csv", *arguments
            )
            rows.append(
                (
                    f"ALARM, {label}",
                    f"{count:,}",
                    format_duration(seconds),
                    format_duration(seconds / count),
                    format_megabytes(peak_bytes),
                )
            )
    return sorted(rows, key=lambda row: row[0])


def measure_hybrid(directory: Path) -> tuple[list[tuple[str, ...]], float]:
    case, rng = CASES["ten pumps"], np.random.default_rng(0)
    (model := directory / "pumps.yaml").write_text(json.dumps({"nodes": case.nodes}))
    counts = rng.poisson(list(case.evidence.values()), (100_000, len(case.evidence)))
    pilot_rows = dict(zip(case.evidence, counts[:PILOT_ROW_COUNT].T, strict=True))
    net = fb.load(model)
    count = round(
        HYBRID_SECONDS
        * PILOT_ROW_COUNT
        / min(time_call(lambda: net.infer_many(pilot_rows, targets="x"))[0] for _ in range(2))
    )
    np.savetxt(directory / "rows.csv", counts[:count], "%d", ",", header=",".join(case.evidence), comments="")
    arguments = (
        *FINEBAYES_COMMAND,
        "batch",
        model,
        directory / "rows.csv",
        "-t",
        "x",
        "-o",
        directory / "out.csv",
    )
    serial_seconds, parallel_seconds = (
        run_command(*arguments, "--workers", workers).seconds for workers in (1, 2)
    )
    rows = [
        (
            f"Ten pumps, `--workers {workers}`",
            f"{count:,}",
            format_duration(seconds),
            format_duration(seconds / count),
            "",
        )
        for workers, seconds in ((1, serial_seconds), (2, parallel_seconds))
    ]
    return rows, serial_seconds / parallel_seconds


def run() -> str:
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_discrete(Path(directory))
        hybrid_rows, speedup = measure_hybrid(Path(directory))
    return f"""\
`finebayes batch` as a whole process, reading CSV, run once. The ALARM rows are forward draws of its
{len(OBSERVED)} monitors, a tenth of the cells empty. The pumps are the hybrid model above, with new counts in
each row; two workers are {format_ratio(speedup)} as fast as one. Starting the workers costs about a
second, so a short batch gains less.

{format_table(("Job", "Rows", "Time", "Per row", "Peak memory"), rows + hybrid_rows)}"""
