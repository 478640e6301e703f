from pathlib import Path

import pytest

import mnlfa_lang as mnlfa

ONE = "f =~ x1 + x2 + x3\n"
REFERENCES = sorted((Path(__file__).parents[1] / "references").glob("*/*.mnl"))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("f =~ NA*x1 + x2 + x3", "f has no scale"),
        ("f =~ NA*x1 + a*x2 + a*x3", "f has no scale"),
        ("f =~ c(1, NA)*x1 + x2 + x3; @group male", "no scale in the group 1"),
        (ONE + "f ~ 1", "f has no origin"),
        ("f =~ u1 + u2 + u3; f ~ 1", "f has no origin"),
        (ONE + "f ~ c(0, NA)*1; @group male", "no origin in the group 1"),
        (ONE + "f + x1..x3 ~ age", "age moderates the mean of f"),
        ("f =~ u1..u3; f ~ age; u1 + u2 + threshold(u3, 1) ~ age", "no anchor"),
        (ONE + "var(f) + loading(x1..x3) ~ age", "age moderates the variance of f"),
        ("f =~ x1 + x2", "too few indicators"),
        ("f =~ x1 + x2; x5 ~ male*age", "too few indicators"),
    ],
)
def test_unidentified(survey, model, cause):
    (diagnosis,) = mnlfa.check(model, survey)
    assert cause in diagnosis.cause
    assert diagnosis.remedy and diagnosis.parameters and diagnosis.span


@pytest.mark.parametrize(
    "model",
    [
        ONE + "f + x1 + x2 ~ age",
        ONE + "x1..x3 + loading(x1..x3) ~ age",
        ONE + "f ~ age; x1..x3 ~ male",
        ONE + "f + x3 ~ age; x1 ~ a*age; x2 ~ b*age; a + b == 0",
        ONE + "f ~ 1; x1 ~ 0",
        ONE + "@group male; @equal loadings intercepts; @std_lv",
        "f =~ NA*a*x1 + b*x2 + c*x3; a + b + c == 3",
        "f =~ x1 + 1*x2",
        "f =~ x1 + x2; f ~ age",
        "f =~ x1 + x2; g =~ x3 + x4",
        "f =~ x1",
    ],
)
def test_identified(survey, model):
    assert mnlfa.check(model, survey) == []


def test_every_reference_model_is_identified():
    assert REFERENCES
    assert [path.name for path in REFERENCES if mnlfa.check(path)] == []
