from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The directory of reference cases that may lie beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "cases").is_dir():
        pytest.skip("the reference cases are not beside the checkout")
    return directory
