import functools
import math

import pytest
from scipy.stats import chi2

import mnlfa_lang as mnlfa

MODEL = "f =~ x1 + x2 + x3 + x9\n"
BINARY = "f =~ DS1 + DS2 + DS3 + DS8 + DS13\n"


def assert_nested(restricted, general, df):
    test = mnlfa.compare(restricted, general)
    assert test.df == df
    assert test.p == pytest.approx(chi2.sf(2 * (general.loglik - restricted.loglik), df))


def test_nesting_across_a_change_of_scale(pupils):
    marker = mnlfa.fit(MODEL + "f ~ age", pupils)
    assert_nested(marker, mnlfa.fit(MODEL + "f + x2 ~ age", pupils, std_lv=True), 1)


@pytest.mark.parametrize("std_lv", [False, True])
def test_metric_is_nested_in_configural(pupils, std_lv):
    configural = mnlfa.fit(MODEL, pupils, group="school", std_lv=not std_lv)
    assert_nested(mnlfa.fit(MODEL, pupils, group="school", equal="loadings", std_lv=std_lv), configural, 3)


def test_groups_are_nested_in_their_moderated_spelling(pupils):
    strict = mnlfa.fit(MODEL, pupils, group="male", equal=["loadings", "intercepts", "residuals"])
    assert_nested(strict, mnlfa.fit(MODEL + "f + var(f) + x2 ~ male", pupils, std_lv=True), 1)


def test_nesting_with_binary_items(adolescents):
    fit = functools.partial(mnlfa.fit, BINARY, adolescents, group="male")
    configural = fit(std_lv=True)
    assert set(configural.indices) == {"aic", "bic", "sabic"}
    assert_nested(fit(equal="loadings"), configural, 4)
    assert_nested(fit(equal=["loadings", "intercepts"], std_lv=True), configural, 8)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("x2 ~ age", "x3 ~ age", "same number"),
        ("x2 ~ age", "x3 + x9 + f ~ male", "not nested"),
        ("x2 ~~ x3", "x1 + x9 + f ~ age + male", "not nested"),
    ],
)
def test_no_p_value_without_nesting(pupils, first, second, reason):
    test = mnlfa.compare(mnlfa.fit(MODEL + first, pupils), mnlfa.fit(MODEL + second, pupils))
    assert math.isnan(test.p)
    assert reason in str(test)


def test_refusals(pupils):
    fit = mnlfa.fit(MODEL, pupils)
    with pytest.raises(mnlfa.DataError, match="different rows"):
        mnlfa.compare(fit, mnlfa.fit(MODEL + "f ~ grade", pupils))
    with pytest.raises(mnlfa.DataError, match="different rows or data"):
        mnlfa.compare(fit, mnlfa.fit(MODEL, pupils.assign(x1=pupils.x1 * 2)))
    with pytest.raises(mnlfa.DataError, match="x8, x9"):
        mnlfa.compare(fit, mnlfa.fit(MODEL.replace("x9", "x8"), pupils))
    with pytest.raises(mnlfa.DataError, match="kind of errors"):
        mnlfa.compare(fit, mnlfa.fit(MODEL, pupils, se="robust"))
    with pytest.raises(mnlfa.OptionError, match="not a scaling"):
        mnlfa.compare(fit, fit, scaling="1999")
    with pytest.raises(mnlfa.OptionError, match="two fits"):
        mnlfa.compare(fit, MODEL)
