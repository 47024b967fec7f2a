import math

import pytest

from finebayes.contraction.compiled import KERNEL_LOADER


@pytest.fixture(params=["numpy", "compiled"])
def sweep_backend(request, monkeypatch):
    """Run a test with NumPy's sweep, and again with the compiled one."""
    from finebayes.contraction.kernel import run_sweep

    monkeypatch.setattr(KERNEL_LOADER, "kernel", run_sweep if request.param == "compiled" else None)
    monkeypatch.setattr(KERNEL_LOADER, "work", -math.inf)
