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


@pytest.mark.parametrize("levels", [["A", "B", "C [new]"], ["(0, 1]", "(1, 2]", "(2, 3]"], ["A", "B b", 'C "new"']])
def test_a_term_covers_levels_of_any_spelling(pupils, levels):
    plain = pupils.assign(band=[["A", "B", "C"][at % 3] for at in range(len(pupils))])
    odd = plain.assign(band=plain["band"].map(dict(zip("ABC", levels))))
    model = "f =~ x1 + x2 + x3; f + x2 ~ band"
    expected, fit = mnlfa.fit(model, plain).wald("x2~band"), mnlfa.fit(model, odd)
    assert (fit.wald("x2~band").chisq, fit.wald("x2~band").df) == (pytest.approx(expected.chisq), 2)
    assert mnlfa.fit(fit.scoring_model(), odd).loglik == pytest.approx(fit.loglik)
    assert mnlfa.fit("f =~ x4 + x5 + x6; x5 ~ age", odd, group="band").wald("x5~age").df == 3
