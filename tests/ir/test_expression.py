import math

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.ir.expression import FUNCTIONS, SHORTHANDS, Expr, derivative, evaluate, from_syntax, show
from mnlfa_lang.syntax.tree import Name

POINT = {"a": 0.3, "b": 1.7}
TEXTS = [f"{function}(a*b)" for function in FUNCTIONS | SHORTHANDS]
TEXTS += ["a - b - a*a", "a/b/a^2", "a^b", "2^a", "(a - b)^3", "-a^-2", "abs(a - b)", "a", "3"]


def read(text):
    right = mnlfa.parse(f"z := {text}").relations[0].right
    return from_syntax(right, lambda node: Expr("label", name=node.text) if isinstance(node, Name) else None)


def at(expression, **moved):
    return evaluate(expression, lambda leaf: POINT[leaf.name] + moved.get(leaf.name, 0))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("b - a - 1", 0.4),
        ("b/a/2", 1.7 / 0.6),
        ("-a^2", -0.09),
        ("2^3^2", 512),
        ("(a - b)^2", 1.96),
        ("plogis(a)", 1 / (1 + math.exp(-0.3))),
        ("qlogis(plogis(b))", 1.7),
    ],
)
def test_values(text, value):
    assert at(read(text)) == pytest.approx(value)


@pytest.mark.parametrize("text", TEXTS)
def test_derivatives_and_printing(text):
    expression = read(text)
    assert at(read(show(expression))) == pytest.approx(at(expression))
    for name in POINT:
        slope = (at(expression, **{name: 1e-6}) - at(expression, **{name: -1e-6})) / 2e-6
        assert at(derivative(expression, Expr("label", name=name))) == pytest.approx(slope, rel=1e-6, abs=1e-8)
