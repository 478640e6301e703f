"""The fast normal functions against SciPy's, and their derivatives against closed forms."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from mnlfa_lang.families.normal_curve import UNBOUNDED, log_normal_probability, logit_to_probit


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def test_the_normal_quantile_of_a_logistic_probability_and_its_two_derivatives():
    x = np.geomspace(0.01, 300, 400) * np.resize([1, -1], 400)
    value = -np.sign(x) * special.ndtri_exp(special.log_expit(-np.abs(x)))
    slope = np.exp(stats.logistic.logpdf(x) - stats.norm.logpdf(value))
    first = jax.grad(logit_to_probit())
    assert np.asarray(logit_to_probit()(x)) == pytest.approx(value, rel=1e-10)
    assert np.asarray(jax.vmap(first)(x)) == pytest.approx(slope, rel=1e-7)
    bend = slope * (value * slope - np.tanh(x / 2))
    assert np.asarray(jax.vmap(jax.grad(first))(x)) == pytest.approx(bend, abs=1e-7)


def test_that_quantile_keeps_rising_and_two_digits_past_its_polynomials_range():
    x = np.geomspace(100, UNBOUNDED, 1000)
    values = np.asarray(logit_to_probit()(x))
    assert (np.diff(values) > 0).all() and values[x > 1e4] == pytest.approx(np.sqrt(2 * x[x > 1e4]), rel=0.01)


def test_an_intervals_log_probability_keeps_its_digits_in_both_tails():
    rng = np.random.default_rng(0)
    upper = np.r_[rng.uniform(-45, 0, 500), -29.999, -30.001, -300]
    lower = np.where(rng.random(len(upper)) < 0.2, -UNBOUNDED, upper - np.exp(rng.uniform(-6, 4, len(upper))))
    value = special.log_ndtr(upper) + np.log(-np.expm1(special.log_ndtr(lower) - special.log_ndtr(upper)))
    assert np.asarray(log_normal_probability()(upper, lower)) == pytest.approx(value, abs=1e-9)
    assert np.asarray(log_normal_probability()(-lower, -upper)) == pytest.approx(value, abs=1e-9)
    assert np.asarray(log_normal_probability()(upper)) == pytest.approx(special.log_ndtr(upper), abs=1e-11)

    ends = np.column_stack([upper, lower])
    slopes = np.exp(stats.norm.logpdf(ends) - value[:, None]) * [1, -1]
    bends = -slopes[:, :, None] * (ends[:, :, None] * np.eye(2) + slopes[:, None])
    first = jax.grad(lambda both: log_normal_probability()(*both))
    assert np.asarray(jax.vmap(first)(ends)) == pytest.approx(slopes, rel=1e-8)
    assert np.asarray(jax.vmap(jax.jacfwd(first))(ends)) == pytest.approx(bends, rel=1e-5)
