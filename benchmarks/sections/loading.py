"""The time to load each discrete reference network, compared with pyAgrum."""

from functools import partial
from statistics import geometric_mean

import finebayes as fb
from benchmarks.measure import (
    extract_bif_files,
    format_duration,
    format_ratio,
    format_table,
    import_peer,
    measure_min_time,
)

TITLE = "Loading BIF files"
ORDER = 60


def run() -> str:
    pyagrum = import_peer("pyagrum")
    results = []
    for path in extract_bif_files():
        seconds, peer_seconds = (
            measure_min_time(partial(load, str(path)), repeats=5) for load in (fb.load, pyagrum.loadBN)
        )
        results.append((path.stat().st_size, path.stem, seconds, peer_seconds))
    rows = [
        (
            name,
            f"{size / 1e3:,.1f} kB",
            format_duration(seconds),
            format_duration(peer_seconds),
            format_ratio(peer_seconds / seconds),
        )
        for size, name, seconds, peer_seconds in sorted(results)
    ]
    mean_speedup = geometric_mean([peer_seconds / seconds for *_, seconds, peer_seconds in results])
    rows.append(("geometric mean", "", "", "", format_ratio(mean_speedup)))
    description = (
        "From an unzipped file to a validated network, best of five. "
        "pyAgrum cannot read `child`, which is left out."
    )
    return f"{description}\n\n{format_table(('network', 'file', 'finebayes', 'pyAgrum', 'speed-up'), rows)}"
