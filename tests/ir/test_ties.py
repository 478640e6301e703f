"""Modifiers, labels, groups and constraints."""

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.ir.expression import evaluate

ONE = "f =~ x1 + x2 + x3\n"
GROUPS = ONE + "@group male\n"


@pytest.fixture
def rows(survey):
    return lambda model: {row.name: row for row in mnlfa.lower(model, survey).parameters}


@pytest.mark.parametrize(
    ("modified", "expected"),
    [
        ("0.5*x2", {"value": 0.5, "free": None}),
        ("-1*x2", {"value": -1}),
        ("1/4*x2", {"value": 0.25}),
        ("(2*3)*x2", {"value": 6}),
        ("sqrt(4)*x2", {"value": 2}),
        ("fixed(2)*x2", {"value": 2}),
        ("0.7?x2", {"start": 0.7, "value": None}),
        ("a*start(0.7)*lower(0)*upper(2)*x2", {"labels": ("a",), "start": 0.7, "lower": 0, "upper": 2}),
        ('label("a b")*x2', {"labels": ("a b",)}),
        ("a*x2 + 2*x2", {"labels": ("a",), "value": 2}),
        ("lower(-Inf)*x2", {"lower": None}),
        ("a*x2 + a*x1", {"value": 1}),
        ("a*x2; 2*a == 1", {"value": 0.5}),
    ],
)
def test_modifiers(rows, modified, expected):
    row = rows(f"{ONE}f =~ {modified}")["f=~x2"]
    assert {field: getattr(row, field) for field in expected} == expected


@pytest.mark.parametrize("right", ["a*x2 + a*x3", "a*x2 + b*x3; a == b", 'equal("f=~x2")*x3', '"f=~x2"*x3'])
def test_ways_to_tie(survey, rows, right):
    found = rows(f"{ONE}f =~ {right}")
    assert found["f=~x2"].free == found["f=~x3"].free is not None
    assert not mnlfa.lower(f"{ONE}f =~ {right}", survey).constraints


@pytest.mark.parametrize(
    ("statements", "tied"),
    [
        ("", ""),
        ("@equal loadings", "f=~x2 f=~x3"),
        ("@equal loadings intercepts; @partial x1 ~ 1, f=~x3", "f=~x2 x2~1 x3~1"),
        ("@equal residuals lv.variances; @partial x2~~x2", "x1~~x1 x3~~x3 f~~f"),
        ("@equal residual.covariances; x1 ~~ x2 + x3; @partial x3~~x1", "x1~~x2"),
        ("@equal regressions; f ~ age", "f~age"),
        ("@equal loadings; loading(x2) ~ age; @partial loading(f, x2) ~ age", "f=~x2 f=~x3"),
        ("@equal intercepts; f =~ u1; @partial x1~1 x2~1 x3~1", "u1|t1"),
        ("f =~ c(a, a)*x2 + c(b, c)*x3", "f=~x2"),
        ("f =~ a*x2", "f=~x2"),
    ],
)
def test_what_groups_share(rows, statements, tied):
    found = rows(GROUPS + statements)
    first = {name.removesuffix("[0]"): row.free for name, row in found.items() if row.group == "0"}
    assert [name for name, free in first.items() if free == found[f"{name}[1]"].free is not None] == tied.split()


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("", {"f~1[0]": 0, "f~1[1]": 0}),
        ("@equal loadings intercepts", {"f~1[0]": 0, "f~1[1]": "free"}),
        ("@equal loadings intercepts means", {"f~1[1]": 0}),
        ("@equal loadings; @std_lv", {"f~~f[0]": 1, "f~~f[1]": "free"}),
        ("@equal intercepts; @reference male 1", {"f~1[1]": 0, "f~1[0]": "free"}),
        ("f =~ c(2, NA)*x1", {"f=~x1[0]": 2, "f=~x1[1]": "free"}),
    ],
)
def test_later_groups(table, statements, expected):
    assert expected.items() <= table(GROUPS + statements).items()


def test_definitions_and_constraints(survey):
    model = mnlfa.lower("f =~ x1 + a*x2 + b*x3; twice := 2*ab; ab := a*b; a < b; ab > 1; a == b^2", survey)
    entries = (*model.definitions, *model.constraints)
    values = [evaluate(entry.expression, lambda leaf: {"a": 2, "b": 5}[leaf.name]) for entry in entries]
    assert values == [20, 10, 3, 9, -23]
    assert [constraint.equality for constraint in model.constraints] == [False, False, True]


def test_a_formula_creates_its_parameters(survey, table):
    text = "f =~ x1 + L*x2 + x3; L :~ L0 + L1*data(age) + L2*data(site[B])"
    assert {"f=~x2": "L", "L0": "free", "L1": "free", "L2": "free"}.items() <= table(text).items()
    assert [covariate.name for covariate in mnlfa.lower(text, survey).covariates] == ["age", "site"]
