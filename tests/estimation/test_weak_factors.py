"""A specific factor that the data do not need. The truth is the best of SciPy's random starts."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import mnlfa_lang as mnlfa
from mnlfa_lang.estimation.diagnostics.weak_factors import weak_factors

MODEL = "g =~ y0..y7; g ~~ 0*h; h =~ "


def responses(seed, specific=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=(400, 8))
    values[:, :4] += specific * rng.normal(size=(400, 1))
    return pd.DataFrame(values).add_prefix("y")


def maximum(data):
    sample, rng = data.cov(ddof=0).to_numpy(), np.random.default_rng(0)

    def loss(x):
        loadings = np.column_stack([x[:8], np.pad(x[8:12], (0, 4))])
        precision = np.linalg.inv(loadings @ loadings.T + np.diag(x[12:]))
        slope = precision - precision @ sample @ precision
        by_loading = 2 * slope @ loadings
        value = np.vdot(precision, sample) - np.linalg.slogdet(precision)[1] + 8 * np.log(2 * np.pi)
        return 200 * value, 200 * np.concatenate([by_loading[:, 0], by_loading[:4, 1], np.diag(slope)])

    settings = {"jac": True, "bounds": [(None, None)] * 12 + [(1e-8, None)] * 8, "options": {"ftol": 1e-14}}
    starts = (np.r_[np.ones(8), rng.normal(0, 0.4, 4), np.full(8, 0.4)] for _ in range(30))
    return -min(optimize.minimize(loss, start, **settings).fun for start in starts)


def quiet_fit(text, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mnlfa.FitWarning)
        return mnlfa.fit(text, data, **options)


@pytest.mark.parametrize("seed", range(8))
def test_the_highest_maximum_is_found_whatever_sets_the_scale(seed):
    data = responses(seed)
    fits = [quiet_fit(MODEL + items, data) for items in ("y0..y3", "y3 + y2 + y1 + y0")]
    fits.append(quiet_fit(MODEL + "y0..y3", data, std_lv=True))
    assert [fit.loglik for fit in fits] == pytest.approx([maximum(data)] * 3, abs=1e-3)


def test_a_factor_that_two_items_alone_support_is_named():
    data = responses(1)
    data[["y0", "y1"]] += 0.5 * np.random.default_rng(18).normal(size=(400, 1))
    (found,) = quiet_fit(MODEL + "y0..y3", data, std_lv=True).diagnoses
    assert (found.kind, found.untrustworthy) == ("weak factor", False)
    assert "the factor h" in found.cause and {"y0~~y0", "y1~~y1"}.issuperset(found.parameters)


def test_a_factor_that_all_its_items_support_is_not():
    assert not mnlfa.fit(MODEL + "y0..y3", responses(1, specific=0.6)).diagnoses


def test_a_correlated_factor_stands_in_for_a_third_item():
    rng = np.random.default_rng(0)
    g = rng.normal(size=(400, 1))
    h = 0.7 * g + 0.7 * rng.normal(size=(400, 1))
    data = pd.DataFrame(np.hstack([g * np.ones(4), h * [1, 1, 0.05]]) + 0.7 * rng.normal(size=(400, 7)))
    for text, expected in (("", []), ("g ~~ 0*h", ["h"])):
        fit = quiet_fit(f"g =~ y0..y3; h =~ y4..y6; {text}", data.add_prefix("y"), std_lv=True)
        fitted = fit.record.fitted
        assert [each.name for each in weak_factors(fitted.likelihood, fit.vector, fitted.units)] == expected
