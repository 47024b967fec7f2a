"""Check that optional dependencies are installed."""

from importlib.util import find_spec

from finebayes.errors import FinebayesError

PACKAGES = {
    "plot": ("matplotlib",),
    "web": ("starlette", "uvicorn"),
    "tables": ("polars", "threadpoolctl"),
    "dask": ("distributed",),
}


class MissingExtraError(FinebayesError, ImportError):
    """A feature needs packages that are not installed."""


def require_extra(extra: str, feature: str) -> None:
    """Raise `MissingExtraError`, naming `feature`, unless every package of `extra` is importable."""
    if not all(find_spec(package) for package in PACKAGES[extra]):
        # finebayes is not on PyPI, so the command must not ask an index for that name.
        raise MissingExtraError(
            f"{feature} needs the {extra!r} extra of finebayes. Install it with "
            f'`pip install {" ".join(PACKAGES[extra])}`, or in a clone with `pip install ".[{extra}]"`.'
        )
