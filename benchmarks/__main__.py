"""Run sections of the benchmark, each in a fresh process, and write them to docs/benchmarks.md."""

import argparse
import multiprocessing
import os
import pkgutil
import sys

from benchmarks import page, sections


def main() -> None:
    section_names = [
        module.name for module in pkgutil.iter_modules(sections.__path__) if module.name[0] != "_"
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="SECTION", help=f"of {', '.join(section_names)}; default: all"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the results, and leave the page alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(section_names):
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(section_names)}")
    for library in ("OPENBLAS", "MKL", "OMP"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package starts from bytecode

    failed = []
    for name in arguments.names or section_names:
        process = multiprocessing.get_context("spawn").Process(
            target=page.run_section, args=(name, arguments.dry_run)
        )
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
