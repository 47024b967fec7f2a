import math
import pickle
import random

import numpy as np
import pytest

from finebayes.errors import ModelError
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import get_constraints, get_kinks, get_support
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.formatting import format_expression
from finebayes.expressions.parse import MAX_DEPTH, parse_formula
from finebayes.expressions.tree import Label, Name, Number, call


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("-2 ^ 2", -4),
        ("2 ^ 3 ^ 2", 512),
        ("2 ** -1", 0.5),
        ("8 / 4 / 2", 1),
        ("8 / 4 * 2", 4),
        ("1 - 2 - 3", -4),
        ("- - .5e1", 5),
        ("not 1 > 2 and 0 or 3 == 3", 1),
        ("not 0 and 0", 0),
        ("1 < 2 <= 2", 1),
        ("3 > 2 > 2", 0),
        ("true + true", 2),
        ("IF(false, 1, Max(2, 7, 3))", 7),
        ("choose(1, 10, 20) + mod(-1, 3)", 22),
        ("round(2.5) + round(-0.5)", 2),
        ("LOGISTIC(0)\n + min(inf, 1)", 1.5),
    ],
)
def test_value(text, value):
    assert evaluate(parse_formula(text), {}) == value


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("normal(sd=2, mean=x)", "Normal(x, 2)"),
        ("Gamma(2, scale=s)", "Gamma(shape=2, rate=1 / s)"),
        ("Exponential(mean=4)", "Exponential(rate=1 / 4)"),
        ("truncate(Normal(0, 1), high=2, low=0)", "truncate(Normal(0, 1), 0, 2)"),
        ("a == 'x'", 'a == "x"'),
        ("`größe` + दाम", "größe + `दाम`"),
    ],
)
def test_spellings(text, same):
    assert parse_formula(text) == parse_formula(same)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Normal(0, 1", "ends too soon"),
        ("Normal(0, 1))", "character 13"),
        ("Nromal(0, 1)", "Did you mean 'Normal'"),
        ("ln(x)", "Did you mean 'log'"),
        ("Normal(0)", r"Normal\(mean, sd\)"),
        ("Normal(0, var=1)", "no parameter 'var'"),
        ("Normal(0, mean=1)", "'mean' twice"),
        ("Gamma(2, 3)", "rate=.*scale="),
        ("Exponential(2)", "rate=.*mean="),
        ("Gamma(2, rate=1, scale=1)", "once"),
        ("if(x = 1, 2, 3)", "=="),
        ("a && b", "'and'"),
        ("1,5", "decimal point"),
        ("2x", "unexpected 'x'"),
        ("a < b > c", "one way"),
        ("0 < Normal(0, 1) < 1", "node of its own"),
        ("truncate(x, 0, 1)", "one distribution"),
        ("log(1, 2)", "1 argument,"),
        ('__import__("os").getcwd()', "unexpected"),
        ("1" * 1_000_001, "longer"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_formulas_are_rejected(text, message):
    with pytest.raises(ModelError, match=message):
        parse_formula(text)


@pytest.mark.parametrize("step", ["(", "-", "not ", "abs(", "2 ^ ", "x / ", "1 + (", "Normal(1, "])
@pytest.mark.parametrize("depth", [2000, 20_000])
def test_deep_nesting_is_refused(step, depth):
    with pytest.raises(ModelError, match="nested"):
        parse_formula(step * depth + "x" + ")" * (depth * step.count("(")))


def test_the_deepest_formula_can_be_used():
    deep = parse_formula("if(x > 1, 2, " * (MAX_DEPTH - 1) + "x" + ")" * (MAX_DEPTH - 1))
    assert evaluate(parse_formula(format_expression(deep)), {"x": 0.5}) == 0.5


def test_a_long_sum_is_flat():
    total = parse_formula(" - ".join(f"x{i}" for i in range(10_000)))
    assert (len(total.args), total.depth) == (10_000, 2)


def test_names_and_labels_of_any_text_round_trip():
    for text in ("and", "inf", "a b.c", "`", "\"'", "1x", "", "a\nb"):
        expr = call("eq", Name(text), Label(text))
        assert parse_formula(format_expression(expr)) == expr == pickle.loads(pickle.dumps(expr))


def test_random_text_parses_and_round_trips_or_is_refused():
    rng = random.Random(1)
    atoms = [
        "x",
        "y",
        "2",
        "1e-7",
        "inf",
        "'a'",
        "(x - 1)",
        "Gamma(2, scale=x)",
        "truncate(Poisson(x), 1, y)",
    ]
    message = ["+", "-", "*", "/", "^", "<", "==", "and", "or", "* -", "and not", "+ (", ") *", "- min(", ","]
    parsed = 0
    for _ in range(3000):
        text = " ".join(f"{rng.choice(atoms)} {rng.choice(message)}" for _ in range(rng.randrange(6))) + " y"
        try:
            expr = parse_formula(text + ")" * (text.count("(") - text.count(")")))
        except ModelError:
            continue
        assert parse_formula(format_expression(expr)) == expr, text
        parsed += 1
    assert parsed > 1000


def test_truncation_passes_through_a_shift_and_a_scale():
    assert fold_constants(parse_formula("truncate(1 - 2 * Normal(0, 1), 0, 5)")) == parse_formula(
        "1 - 2 * truncate(Normal(0, 1), -2, 0.5)"
    )


def test_undefined_constants_do_not_fold():
    with np.errstate(all="raise"):
        assert fold_constants(parse_formula("log(-1) + 1 / 0 + 2 * 3")) == parse_formula(
            "log(-1) + 1 / 0 + 6"
        )


def test_facts():
    assert get_support(parse_formula("truncate(Poisson(m), 0.5, inf)")) == (Number(1), Number(math.inf))
    assert get_support(parse_formula("Categorical(a, b, c)")) == (Number(0), Number(2))
    assert get_kinks(parse_formula("Triangular(0, m + 1, 5)")) == (parse_formula("m + 1"),)
    assert get_constraints(parse_formula("Normal(0, 2 * s)")) == {"sd": parse_formula("2 * s > 0")}
