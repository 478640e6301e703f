import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ x1 + x2 + x3 + x9; f ~ age\n"
COLUMNS = ["x1", "x2", "x3", "x9", "age"]


def moments_of(data):
    return mnlfa.Moments(data[COLUMNS].cov(), len(data), data[COLUMNS].mean())


def assert_same(fit, raw):
    assert (fit.n_obs, fit.loglik) == (raw.n_obs, pytest.approx(raw.loglik))
    assert fit.indices == pytest.approx(raw.indices, rel=1e-5)
    pd.testing.assert_frame_equal(fit.parameters, raw.parameters, atol=1e-4)
    pd.testing.assert_frame_equal(fit.standardized(), raw.standardized(), rtol=1e-3, atol=1e-4)
    linear = {name: chisq for name, chisq in raw.score_tests().chisq.items() if not name.startswith("loading(")}
    assert fit.score_tests().chisq.to_dict() == pytest.approx(linear, abs=1e-3)
    assert "301 from summary statistics" in fit.summary()


def test_one_group(pupils):
    assert_same(mnlfa.fit(MODEL, moments_of(pupils)), mnlfa.fit(MODEL, pupils))


def test_a_covariate_without_effect_still_has_its_degrees_of_freedom(pupils):
    model = MODEL.replace("age", "0*age")
    fit = mnlfa.fit(model, moments_of(pupils))
    assert_same(fit, mnlfa.fit(model, pupils))
    assert fit.indices["df"] == 6


def test_several_groups(pupils):
    groups = {school: moments_of(rows) for school, rows in pupils.groupby("school")}
    parts = ({school: getattr(each, part) for school, each in groups.items()} for part in ("covariance", "n", "means"))
    moments, model = mnlfa.Moments(*parts), MODEL + "@group school\n"
    assert_same(mnlfa.fit(model, moments, equal="loadings"), mnlfa.fit(model, pupils, equal="loadings"))
    tests = [mnlfa.invariance(model, data).table.p.tolist()[1:] for data in (moments, pupils)]
    assert tests[0] == pytest.approx(tests[1], abs=1e-5)


def test_comparison(pupils):
    tests = [
        mnlfa.compare(mnlfa.fit(MODEL, data), mnlfa.fit(MODEL + "x2 ~ age", data, std_lv=True)).p
        for data in (moments_of(pupils), pupils)
    ]
    assert tests[0] == pytest.approx(tests[1], abs=1e-5)


def test_what_needs_raw_data(pupils):
    with pytest.raises(mnlfa.DataError, match="needs raw data"):
        mnlfa.fit(MODEL + "var(f) ~ age", moments_of(pupils))
    with pytest.raises(mnlfa.DataError, match="need raw data"):
        mnlfa.fit(MODEL, moments_of(pupils)).score_tests(add="loading(x2) ~ age")
    with pytest.raises(mnlfa.DataError, match="cannot be resampled"):
        mnlfa.fit(MODEL, moments_of(pupils)).bootstrap(10)
