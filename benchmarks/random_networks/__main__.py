"""Run random networks through finebayes, and print each one that does not pass.

python -m benchmarks.random_networks 1000
python -m benchmarks.random_networks 1 --first 417 --method mesh
"""

import argparse
import statistics
from collections import Counter
from pathlib import Path

import yaml

from .generate import generate_case
from .reference import CACHE, get_reference
from .verdict import BLOCK_COUNTS, check_case


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("count", type=int, nargs="?", default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seconds", type=float, help="the time budget of one network")
    parser.add_argument("--slow", type=float, default=float("inf"), help="also print passes slower than this")
    parser.add_argument("--brief", action="store_true", help="leave out the models")
    parser.add_argument("--prepare", action="store_true", help="only compute the references")
    parser.add_argument("--cache", type=Path, default=CACHE)
    args = parser.parse_args()
    budget = {"seconds": args.seconds} if args.seconds else {}

    verdicts = []
    for seed in range(args.first, args.first + args.count):
        case = generate_case(seed)
        if args.prepare:
            get_reference(case, BLOCK_COUNTS[0], args.cache)
            continue
        verdict = check_case(case, tol=args.tol, cache=args.cache, method=args.method, **budget)
        verdicts.append(verdict)
        if verdict.status != "pass" or verdict.seconds > args.slow:
            print(
                f"{verdict.status:8}seed {seed:<5}{verdict.method:7}"
                f"{verdict.seconds:7.3f} s  {verdict.detail}"
            )
            if not args.brief:
                query = {"nodes": case.nodes, "evidence": case.evidence, "targets": case.targets}
                print(yaml.safe_dump(query, sort_keys=False, width=1000, default_flow_style=None), flush=True)
    if verdicts:
        statuses = Counter(verdict.status for verdict in verdicts)
        methods = Counter(verdict.method for verdict in verdicts if verdict.method)
        times = [verdict.seconds for verdict in verdicts]
        converged = statuses["pass"] + statuses["WRONG"]
        print(f"{converged} of {args.count} converged at {args.tol:g}; {statuses['WRONG']} wrong")
        print(f"verdicts {dict(statuses)}; methods {dict(methods)}")
        print(
            f"median {statistics.median(times):.3f} s, longest {max(times):.1f} s, in all {sum(times):.0f} s"
        )
        raise SystemExit(bool(statuses["WRONG"] or statuses["crash"]))


if __name__ == "__main__":
    main()
