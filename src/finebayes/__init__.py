"""Posteriors of hybrid Bayesian networks, to a stated accuracy.

>>> import finebayes as fb
>>> net = fb.Network({"x": "Normal(0, 1)", "y": "Normal(x, 1)"})
>>> round(net.infer({"y": 2})["x"].mean(), 2)
1.0
"""

# Nearly every use needs this, so the first answer should not wait for them. The rest load when used.
import finebayes.io.yaml_model  # noqa: F401
from finebayes import examples
from finebayes.errors import (
    ConvergenceWarning,
    EvidenceError,
    FinebayesError,
    ImpossibleEvidenceError,
    ModelError,
    QueryError,
    UndefinedValueError,
    UnsuitedError,
)
from finebayes.expressions.parse import parse_formula as _parse
from finebayes.network import Network, load
from finebayes.queries.tornado import Sensitivity
from finebayes.results.bounds import Bounds
from finebayes.results.credal_set import EmptyBoundsWarning
from finebayes.results.joint import Expectation
from finebayes.results.marginal import Marginal
from finebayes.results.posterior import Posterior

_parse("1 + 1")  # builds the grammar of formulas

__all__ = [
    "Bounds",
    "ConvergenceWarning",
    "EmptyBoundsWarning",
    "EvidenceError",
    "Expectation",
    "FinebayesError",
    "ImpossibleEvidenceError",
    "Marginal",
    "ModelError",
    "Network",
    "Posterior",
    "QueryError",
    "Sensitivity",
    "UndefinedValueError",
    "UnsuitedError",
    "examples",
    "load",
]
