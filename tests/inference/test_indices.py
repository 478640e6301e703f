import math

import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ x1 + x2 + x3 + x9\n"


@pytest.mark.parametrize("moderation", ["loading(x2) ~ age", "var(f) ~ age", "var(x2) ~ male"])
def test_no_chi_square_outside_the_saturated_model(pupils, moderation):
    fit = mnlfa.fit(MODEL + moderation, pupils)
    assert set(fit.indices) == {"aic", "bic", "sabic"}
    assert fit.indices["bic"] == pytest.approx(-2 * fit.loglik + 13 * math.log(301))
    assert "chi-square" not in fit.summary()


def test_no_chi_square_where_a_response_is_in_the_design(pupils):
    fit = mnlfa.fit("x1 ~ age; x2 ~ x1 + x1^2", pupils)
    assert "chisq" not in fit.indices
    with pytest.raises(mnlfa.OptionError, match="depend on the covariates"):
        fit.standardized()


def test_terms_count_as_columns_of_the_saturated_model(pupils):
    with_terms = mnlfa.fit(MODEL + "f ~ age + age^2", pupils)
    with_columns = mnlfa.fit(MODEL + "f ~ age + square", pupils.assign(square=pupils.age**2))
    assert with_terms.indices["df"] == 2 + 2 * 3
    assert with_terms.indices == pytest.approx(with_columns.indices)
