"""A boundary is reported only where it is the maximum. The truth is SciPy's, over a Cholesky factor."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mnlfa_lang as mnlfa

TIMES = np.arange(5)
LOADINGS = np.column_stack([np.ones(5), TIMES])
GROWTH = """i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4; s =~ 0*y0 + 1*y1 + 2*y2 + 3*y3 + 4*y4
    y0 + y1 + y2 + y3 + y4 ~ 0*1; i + s ~ 1
    y0 ~~ e*y0; y1 ~~ e*y1; y2 ~~ e*y2; y3 ~~ e*y3; y4 ~~ e*y4
"""


def waves(seed, slope_sd):
    rng = np.random.default_rng(seed)
    level = rng.normal(size=300)
    slope = slope_sd * (-0.5 * level + rng.normal(size=300))
    values = np.column_stack([level, slope]) @ LOADINGS.T + rng.normal(size=(300, 5))
    return pd.DataFrame(values, columns=[f"y{time}" for time in TIMES])


def maximum(data):
    def loss(x):
        root = LOADINGS @ [[x[0], 0], [x[1], x[2]]]
        return -stats.multivariate_normal.logpdf(
            data, LOADINGS @ x[3:5], root @ root.T + np.exp(x[5]) * np.eye(5)
        ).sum()

    return -optimize.minimize(loss, [1, 0, 0.1, 0, 0, 0]).fun


@pytest.mark.filterwarnings("ignore::mnlfa_lang.FitWarning")
@pytest.mark.parametrize(
    "starts", ["", "s ~~ 1e-12?s; i ~~ 1?i; i ~~ 0.999999e-6?s", "s ~~ 0.01?s; i ~~ 1?i + -0.0999999?s"]
)
@pytest.mark.parametrize(("seed", "slope_sd"), [(0, 0.1), (1, 0.1), (2, 0.02), (3, 0.0), (4, 0.0)])
def test_a_small_slope_variance(seed, slope_sd, starts):
    data = waves(seed, slope_sd)
    fit = mnlfa.fit(GROWTH + starts, data)
    assert fit.trustworthy and fit.loglik == pytest.approx(maximum(data), abs=1e-3)


def test_a_larger_model_at_a_local_maximum_is_refitted_from_the_smaller(pupils):
    """The cubic has a local minimum at m = 1, where the effect on x3 is still far too large."""
    model, data = "f =~ x1 + x2 + x3 + x9; x3 ~ b*age", pupils.assign(faint=pupils.male / 100)
    larger = f"{model}; x2 ~ m*faint + {{}}?faint; b :~ (m^3 - 3*m + 2)/4 + 1"
    stuck, best = (mnlfa.fit(larger.format(start), data) for start in (1, -2))
    small = mnlfa.fit(f"{model}; x2 ~ -2.3553013976*faint; b == 0", data)
    assert stuck.trustworthy and stuck.loglik < small.loglik < best.loglik
    test = mnlfa.compare(small, stuck)
    assert test.chisq == pytest.approx(2 * (best.loglik - small.loglik), abs=1e-4) and "Refitted" in test.note


@pytest.mark.filterwarnings("ignore::mnlfa_lang.FitWarning")
def test_the_interval_of_a_small_variance_is_near_the_profile_likelihoods():
    """On the log scale alone, its upper limit would be many times too high."""
    model, ratios = GROWTH + "i ~~ 0*s\n", []
    for seed in range(12):
        fit = mnlfa.fit(model, data := waves(seed, 0.05))
        est, se, lower, upper = fit.parameters.loc["s~~s", ["est", "se", "lower", "upper"]]
        if est < se:
            drop = lambda at: fit.loglik - mnlfa.fit(f"{model}s ~~ {at}*s", data).loglik - 1.92  # noqa: B023, E731
            ratios.append(upper / optimize.brentq(drop, est, 1, rtol=0.01))
            assert lower == 0
    assert len(ratios) >= 3 and min(ratios) > 1 and max(ratios) < 1.7
