import numpy as np
import pytest

import mnlfa_lang as mnlfa


@pytest.fixture
def fit(pupils):
    return mnlfa.fit("f =~ x1 + a*x2 + b*x3 + x9; f ~ male + age; gap := a - b", pupils)


def test_a_joint_test_is_the_quadratic_form(fit):
    names = ["f~male", "f~age"]
    est = fit.parameters.est[names]
    test = fit.wald("f ~ male", "f~age")
    assert (test.chisq, test.df) == (pytest.approx(est @ np.linalg.solve(fit.covariance.loc[names, names], est)), 2)


@pytest.mark.parametrize("hypothesis", ["gap", "a == b", '"f=~x2" == "f=~x3"', ["a == b", "gap == 0"]])
def test_spellings_of_one_hypothesis(fit, hypothesis):
    test = fit.wald(hypothesis)
    assert (test.chisq, test.df) == (pytest.approx(fit.parameters.z["gap"] ** 2), 1)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (["f~mael"], "Did you mean f~male"),
        (["f=~x1"], "no standard error"),
        (["a == 0", "a == 1"], "contradict"),
        (["a == zeta"], "no parameter zeta"),
        (["f~male == f~age"], "in quotes"),
        ([], "nothing to test"),
    ],
)
def test_mistakes(fit, hypotheses, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        fit.wald(hypotheses)
