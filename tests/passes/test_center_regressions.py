"""`center_regressions` orthogonalizes a design matrix without changing the joint distribution."""

import pytest

import finebayes as fb
from finebayes.expressions.evaluate import evaluate
from finebayes.passes.center_regressions import center_regressions
from finebayes.queries.infer import build_query

PRIORS = {"a": "Normal(1, 10)", "b": "Normal(0, 2)"}


def build_regression(priors, covariates, extra_evidence=None):
    responses = {f"y{i}": f"Logistic(a + {x} * b, 1)" for i, x in enumerate(covariates)}
    evidence = dict.fromkeys(responses, 0.5) | (extra_evidence or {})
    return build_query(fb.Network(priors | responses).model, evidence, None)[1]


def test_the_intercept_moves_to_the_mean_covariate():
    query = build_regression(PRIORS, [99, 100, 101])
    variables = center_regressions(query, query.select_relevant())
    (centered,) = variables.keys() - query.variables.keys()
    point = {centered: 7.0, "b": 0.25}
    # The new variable is a + 100 b, so given b its prior is Normal(1 + 100 b, 10).
    assert [evaluate(arg, point) for arg in variables[centered].formula.args] == pytest.approx([26, 10])
    assert evaluate(variables["a"].formula, point) == pytest.approx(7 - 25)
    locations = [evaluate(variables[f"y{i}"].formula.args[0], point) for i in range(3)]
    assert locations == pytest.approx([6.75, 7, 7.25])
    assert variables["y1"].parents == (centered,)
    order = list(variables)
    assert all(
        order.index(parent) < order.index(name) for name in order for parent in variables[name].parents
    )


@pytest.mark.parametrize(
    ("priors", "covariates", "extra_evidence"),
    [
        pytest.param(PRIORS, [-2, 0.5, 2], None, id="nearly orthogonal columns"),
        pytest.param(PRIORS, [100, 100], None, id="singular design"),
        pytest.param(PRIORS, [99, 101], {"b": ">0"}, id="observed coefficient"),
        pytest.param(dict.fromkeys("ab", "Gamma(2, rate=1)"), [99, 101], None, id="no location parameter"),
        pytest.param({"a": "Normal(0, 1)", "b": "Exponential(mean=exp(a))"}, [99, 101], None, id="cycle"),
    ],
)
def test_other_regressions_are_unchanged(priors, covariates, extra_evidence):
    query = build_regression(priors, covariates, extra_evidence)
    variables = query.select_relevant()
    assert center_regressions(query, variables) is variables
