import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr, softmax

import mnlfa_lang as mnlfa

N = 40_000
MODEL = "f =~ 1*y1 + .5*y2 + -.8*y3; f ~~ 2*f; y1 ~~ .3*y2; y3 ~ 4*1\n"


def test_normal_moments():
    data = mnlfa.simulate(MODEL, n=N, seed=1)
    loadings = np.array([1, 0.5, -0.8])
    wanted = 2 * np.outer(loadings, loadings) + [[1, 0.3, 0], [0.3, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(data.cov(), wanted, atol=0.06)
    np.testing.assert_allclose(data.mean(), [0, 0, 4], atol=0.03)


def test_seeds():
    first, again, other = (mnlfa.simulate(MODEL, n=5, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_moderation():
    model = "f =~ 1*y1; g =~ 1*y2; f ~~ .2*g; f + var(f) + cor(f, g) ~ .5*x"
    data = mnlfa.simulate(model, pd.DataFrame({"x": [0, 2]}), n=N, seed=1, factors=True).query("x == 2")
    found = data.f.mean(), data.f.var(), data.f.corr(data.g)
    assert found == pytest.approx([1, np.e, np.tanh(np.arctanh(0.2) + 1)], rel=0.04)


def test_groups():
    model = "@group site\nf =~ 1*y1 + c(.5, 2)*y2; f ~ c(0, 1)*1"
    groups = mnlfa.simulate(model, n={"a": N, "b": 10_000}, seed=1).groupby("site")
    assert groups.size().to_dict() == {"a": N, "b": 10_000}
    assert groups.y2.mean().tolist() == pytest.approx([0, 2], abs=0.08)


def test_products_and_observed_predictors():
    model = "f =~ 1*y1; g =~ 1*y2; h =~ 1*y3; h ~ .3*f + .5*f:g; z ~ .7*y3"
    data = mnlfa.simulate(model, n=N, seed=1, factors=True)
    slopes = np.linalg.lstsq(np.column_stack([data.f, data.g, data.f * data.g]), data.h)[0]
    assert slopes == pytest.approx([0.3, 0, 0.5], abs=0.02)
    assert data.z.cov(data.y3) / data.y3.var() == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(
    ("model", "mean", "variance"),
    [
        ("y | .2*t1", expit(0.3), expit(0.3) * expit(-0.3)),
        ("y | .2*t1\n@link probit", ndtr(0.3), ndtr(0.3) * ndtr(-0.3)),
        ("y | -1*t1 + 1*t2\n@levels y 0 1 2", expit(1.5) + expit(-0.5), None),
        ("y | -1*t1 + 1*t2\n@levels y 0 1 2\n@gpcm y", softmax([0, 1.5, 1]) @ [0, 1, 2], None),
        ("y | -1*t1 + 1*t2 + .3*s1\n@levels y 0 1 2\n@nominal y", softmax([0, 1.15, 1]) @ [0, 1, 2], None),
        ("@poisson y", np.exp(0.5), np.exp(0.5)),
        ("y | .5*dispersion\n@negbin y", np.exp(0.5), np.exp(0.5) + 0.5 * np.e),
        ("@censored y lower=0.5", 0.5 + 1 / np.sqrt(2 * np.pi), 0.5 - 1 / (2 * np.pi)),
    ],
)
def test_families(model, mean, variance):
    y = mnlfa.simulate(f"y ~ .5*x\n{model}", pd.DataFrame({"x": [1.0]}), n=N, seed=1).y
    assert y.mean() == pytest.approx(mean, rel=0.02)
    assert variance is None or y.var() == pytest.approx(variance, rel=0.05)


def test_values_by_name_and_label():
    data = mnlfa.simulate("f =~ y1 + a*y2", n=N, seed=1, values={"a": 2, "y1 ~ 1": 3})
    assert (data.y1.mean(), data.y1.cov(data.y2)) == pytest.approx([3, 2], rel=0.04)


def test_a_fit_is_recovered_from_its_own_draws(pupils):
    model = "f =~ x1 + x2 + x3; f + var(f) + x3 ~ school"
    fit = mnlfa.fit(model, pupils)
    assert mnlfa.simulate(fit, seed=1).school.equals(pupils.school)
    again = mnlfa.fit(model, mnlfa.simulate(fit, n=N, seed=1)).parameters
    assert ((again.est - fit.parameters.est) / again.se).abs().max() < 3.5


def test_a_row_without_a_covariate_stays_empty():
    data = mnlfa.simulate("y ~ 1*x; y | 0*t1", pd.DataFrame({"x": [1, np.nan, 3]}), seed=1)
    assert data.y.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MODEL, {}, "number of rows"),
        (MODEL, {"n": 0}, "number of rows"),
        (MODEL, {"n": {"a": 3}}, "@group"),
        (MODEL, {"n": 5, "seed": -1}, "seed"),
        (MODEL, {"n": 5, "seed": "one"}, "seed"),
        (MODEL, {"n": 5, "values": {"f=~y2": 3}}, "fixed"),
        (MODEL, {"n": 5, "values": {"f=~y9": 3}}, "no parameter"),
        (MODEL, {"n": 5, "values": {"y1~1": "high"}}, "not a number"),
        (MODEL, {"n": 5, "values": {"y3~~y3": -1}}, "variances positive"),
        (MODEL, {"n": 5, "values": [1]}, "cannot be a list"),
        (MODEL + "f ~ .5*age", {"n": 5}, "age"),
        (MODEL + "@group site", {"n": 5}, "site"),
        ("f =~ y1 + y2", {"n": 5}, "no value is given for f=~y2"),
        ("f =~ 1*y; y | 1*t1 + 0*t2", {"n": 5}, "ascend|order"),
        ("a ~~ .9*b + .9*c; b ~~ -.9*c", {"n": 5}, "positive definite"),
        ("a ~ 1*b; b ~ 1*a", {"n": 5}, "loop"),
    ],
)
def test_mistakes(model, arguments, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        mnlfa.simulate(model, **arguments)
