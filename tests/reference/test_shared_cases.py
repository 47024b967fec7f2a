"""The reference cases that use other people's files, through their own checker."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("arguments", ["discrete --tol 1e-8", "fault_trees"])
def test_every_case_passes(shared, arguments):
    command = [sys.executable, "-B", shared / "check.py", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    failures = [line for line in run.stdout.splitlines() if not line.startswith("pass")]
    assert run.returncode == 0, "\n".join(failures)
