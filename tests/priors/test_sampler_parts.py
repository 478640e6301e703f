"""The sampler's coordinates, densities, metric and diagnostics, and chains on known distributions."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import signal, stats

import mnlfa_lang as mnlfa
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.binding import table_for
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.engine.totals import Totals
from mnlfa_lang.estimation.optimizers.callback import HostFunction
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.priors.objective import WithPriors
from mnlfa_lang.estimation.priors.units import StandardUnits
from mnlfa_lang.estimation.sampling.adaptation import better_metric
from mnlfa_lang.estimation.sampling.coordinates import Coordinates
from mnlfa_lang.estimation.sampling.density import LogPosterior, log_posterior
from mnlfa_lang.estimation.sampling.draws import Sampling, mixing
from mnlfa_lang.estimation.sampling.posterior import diagnose_draws
from mnlfa_lang.estimation.sampling.skewness import Unskewed
from mnlfa_lang.estimation.sampling.split import SplitChains
from mnlfa_lang.estimation.signs import pointing_alike


def test_the_coordinates_keep_every_bound_and_have_the_right_density(pupils):
    pupils["y"] = np.digitize(pupils["x1"], [4, 5, 6])
    text = '@ordinal y; f =~ x2 + lower(1)*upper(2)*x3 + prior("lognormal(0, 1)")*y; x3 ~~ upper(3)*x3; x2 + y ~ male'
    model = mnlfa.lower(text, pupils, estimator="bayes", prior="dif sparse(0.3)")
    parameters, rng = Parameters(model), np.random.default_rng(0)
    units = StandardUnits(parameters, make_sample(model, table_for(model, pupils)), dict.fromkeys(model.variables, 1.0))
    coordinates = Coordinates(units, np.zeros(parameters.size), np.cov(rng.normal(size=(parameters.size, 30))))

    def with_scale(position):
        return jax.numpy.append(coordinates.vector(position)[0], jax.numpy.exp(position[-1]))

    def at(position):
        return with_scale(position), coordinates.vector(position)[1], jax.jacfwd(with_scale)(position)

    with jax.enable_x64(True):
        found, claimed, jacobians = map(np.array, jax.jit(jax.vmap(at))(2 * rng.normal(size=(50, parameters.size + 1))))
    entries, scale = dict(zip(parameters.names, found.T)), found[:, -1]
    assert (
        (entries["f=~x3"] > 1) & (entries["f=~x3"] < 2) & (entries["f=~y"] > 0) & (entries["x3~~x3"] < np.log(3))
    ).all()
    assert (np.diff([entries[f"y|t{k}"] for k in (1, 2, 3)], axis=0) > 0).all()
    prior = stats.halfnorm(0, 0.3).logpdf(scale) + stats.cauchy(0, scale).logpdf(
        [entries["x2~male"], entries["y~male"]]
    ).sum(axis=0)
    assert np.ptp(claimed - prior - np.linalg.slogdet(jacobians)[1]) < 1e-6
    assert_pulls_back(coordinates.within_bounds, rng.normal(size=parameters.size))


def assert_pulls_back(change, point):
    """Against differences of a linear density, and of the map itself for its Jacobian."""
    slopes, steps = np.arange(len(point)) - 2.0, 1e-6 * np.eye(len(point))
    (above, log_above, _), (below, log_below, _) = change(point + steps), change(point - steps)
    expected = ((above - below) @ slopes + log_above - log_below) / 2e-6
    assert change(point[None])[2](slopes[None])[0] == pytest.approx(expected, abs=1e-6)
    return np.linalg.slogdet(above - below)[1] - change(point[None])[1][0]


def test_unskewing_has_the_right_jacobian_and_takes_the_skew_from_a_log_variance():
    def gradients(points):  # of log(gamma(9)), and of a normal variable whose precision is that gamma variable
        precision, effect = np.exp(points[:, 0]), points[:, 1]
        return np.column_stack([9.5 - precision * (1 + effect**2 / 2), -precision * effect])

    unskewed = Unskewed(gradients, np.array([np.log(9.5), 0]), np.eye(2) / np.sqrt(9.5), np.array([False, True]))
    assert np.ptp([assert_pulls_back(unskewed, np.array(point)) for point in ([0.3, -1.0], [-2.5, 2.0])]) < 1e-6
    logs = unskewed(np.column_stack([stats.norm.ppf(np.arange(0.5, 2000) / 2000), np.zeros(2000)]))[0][:, 0]
    assert stats.skew(logs) == pytest.approx(stats.loggamma(9).stats("s"), abs=0.07)


def split_chains(density, size=3, count=20):
    return SplitChains(density, np.eye(size), count, 0, lambda: None)


def test_split_chains_follow_the_exact_density_when_the_rough_one_is_wrong():
    truth = stats.loggamma(9, loc=-3 * np.log(9), scale=3)

    def rough(points):
        return -((points - 0.1) ** 2).sum(axis=1) / 2.8, -(points - 0.1) / 1.4

    chains = split_chains(LogPosterior(rough, lambda points: (3 * points - 9 * np.exp(points / 3)).sum(axis=1)))
    assert chains.warm_up(40)
    draws = chains.sample(500)[0].ravel()
    assert [draws.mean(), draws.var(), stats.skew(draws)] == pytest.approx(truth.stats("mvs"), abs=0.05)


def test_split_chains_give_up_at_a_wall_and_on_heavy_tails():
    def walled(points):
        return np.where(points[:, 0] < 2.5, -(points**2).sum(axis=1) / 2, np.nan), -points

    def cauchy(points):
        return -np.log1p(points**2).sum(axis=1), -2 * points / (1 + points**2)

    with np.errstate(invalid="ignore"):
        assert split_chains(LogPosterior(walled)).sample(100) is None
    assert not split_chains(LogPosterior(cauchy)).warm_up(150)


def test_the_density_in_one_call_is_the_objectives(pupils):
    priors = {"loadings": "lognormal(0, 1)", "lv.covariances": "lkj(2)"}
    fitted = mnlfa.fit("f =~ x1..x3; g =~ x4..x6; f ~ age", pupils, prior=priors).record.fitted
    likelihood, vectors = fitted.likelihood, fitted.solution.vector + np.array([[0.02], [-0.03]])
    prior = ModelPrior.of(likelihood, fitted.units)
    with computing():
        values, gradients = log_posterior(likelihood, prior, vectors).rough(vectors)
        expected = [WithPriors(likelihood, prior).evaluate(each, np.eye(len(each))) for each in vectors]
    assert Totals.serves(likelihood) and values == pytest.approx([each.loglik for each in expected], abs=1e-8)
    assert gradients == pytest.approx(np.array([each.gradient for each in expected]), abs=1e-5)


def test_a_few_draws_leave_a_right_metric_alone_and_many_mend_a_wrong_one():
    draws = np.random.default_rng(0).normal(size=(20_000, 2))
    assert better_metric(draws[:3], -draws[:3]) == pytest.approx(np.eye(2))
    root = np.array([[2.0, 1.0], [1.0, 1.0]])
    assert better_metric(draws @ root, -draws @ np.linalg.inv(root)) == pytest.approx(root, abs=0.01)


def test_the_effective_size_is_that_of_an_autoregression_and_rhat_sees_a_stray_chain():
    noise = np.random.default_rng(0).normal(size=20_000)
    stray, wide = noise + np.repeat([0, 0, 0, 1], 5000), noise * np.repeat([1, 1, 1, 3], 5000)
    found = mixing(np.array([noise, signal.lfilter([1], [1, -0.6], noise), stray, wide, 0 * noise]), 4)
    assert found.ess_bulk[:2] == pytest.approx([20_000, 20_000 * 0.4 / 1.6], rel=0.1)
    assert (found.rhat[:2] < 1.003).all() and (found.rhat[2:4] > 1.05).all() and np.isnan(found.rhat[4])


@pytest.mark.parametrize(
    ("apart", "n_divergent", "untrustworthy"), [(0, 0, []), (0, 2, [False]), (0, 50, [True]), (2, 0, [True])]
)
def test_a_bad_run_is_untrustworthy(apart, n_divergent, untrustworthy, pupils):
    solution = mnlfa.fit("x1 ~ age", pupils).record.solution
    draws = np.random.default_rng(0).normal(size=(3, 2000)) + np.repeat([0, apart], 1000)
    sampled = dataclasses.replace(solution, draws=draws, sampling=Sampling(2, 100, 0, 7, tuple(range(n_divergent))))
    assert [each.untrustworthy for each in diagnose_draws(sampled, 0.0)] == untrustworthy


def test_a_draw_at_the_mirror_image_is_turned_back(pupils):
    fit = mnlfa.fit("f =~ x1..x3; f ~ male", pupils, std_lv=True)
    likelihood = fit.record.fitted.likelihood
    mirrored = fit.vector * [-1 if name.startswith("f") else 1 for name in likelihood.parameters.names]
    with jax.enable_x64(True):
        found = pointing_alike(likelihood, likelihood, np.column_stack([fit.vector, mirrored]), fit.vector)
    assert (fit.vector == found.T).all()


def test_an_interrupt_in_a_callback_comes_out_as_it_went_in():
    def interrupted(at):
        raise KeyboardInterrupt

    host = HostFunction(interrupted)
    with jax.enable_x64(True), pytest.raises(KeyboardInterrupt):
        assert np.isnan(jax.jit(host)(np.zeros(2)))
        host.raise_any_failure()


def test_rows_that_lack_a_covariate_have_the_mixtures_pointwise_likelihood(pupils):
    pupils.loc[:29, "male"] = np.nan
    fit = mnlfa.fit("x1 ~ male", pupils, missing_covariates="model", prior="regressions normal(0, 1)")
    with jax.enable_x64(True):
        found = fit.record.fitted.likelihood.person_logliks(fit.vector)
    intercept, effect, variance = fit.parameters["est"][["x1~1", "x1~male", "x1~~x1"]]
    densities = stats.norm([[intercept], [intercept + effect]], np.sqrt(variance)).pdf(pupils["x1"][:30])
    share = pupils["male"].mean()
    assert found[:30] == pytest.approx(np.log([1 - share, share] @ densities), abs=0.005)
    assert found.sum() == pytest.approx(fit.loglik)
