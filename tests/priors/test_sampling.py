"""Posteriors against Stan's and against closed forms, and what is computed from the draws."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnlfa_lang as mnlfa
from mnlfa_lang.estimation.sampling.draws import mixing

TESTS = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore:poor sampling")  # these runs are short


@functools.cache
def beside_stan(case, acceptance=None):
    stan = json.loads((TESTS / "references" / "stan" / f"{case}.json").read_text())
    data = pd.read_csv(TESTS.parent / "examples" / stan["data"])[: stan["rows"]]
    model = stan["model"] + ("\nvisual =~ a*x2; cube := a^3" if case == "continuous" else "")
    fit = mnlfa.fit(model, data, prior=stan["prior"], estimator="bayes", chains=2, samples=500, acceptance=acceptance)
    return fit, pd.DataFrame(stan["posterior"]).T, data


@pytest.mark.parametrize(
    ("settings", "method"), [(["continuous"], "split HMC"), (["binary"], "split HMC"), (["continuous", 80], "NUTS")]
)
def test_the_posterior_is_stans_within_monte_carlo_error(settings, method):
    fit, stan, _ = beside_stan(*settings)
    assert fit.to_dict()["sampling"]["method"] == method and f"by {method}:" in fit.summary()
    draws, table = fit.draws[stan.index], fit.parameters.loc[stan.index]
    assert fit.trustworthy and len(stan) == fit.n_parameters
    z = (draws.mean() - stan["mean"]) / np.sqrt(draws.var() / table["ess_bulk"] + stan["mcse_mean"] ** 2)
    assert z.abs().max() < 3.5 and (z**2).mean() < 2
    squares = (draws - draws.mean()) ** 2
    own_error = squares.std() / np.sqrt(mixing(squares.to_numpy().T, 2).ess_bulk) / (2 * draws.std())
    assert ((draws.std() - stan["sd"]).abs() / np.hypot(own_error, stan["mcse_sd"])).max() < 3.5


def test_intervals_are_the_draws_quantiles():
    fit, _, _ = beside_stan("continuous")
    draws, columns, shares = fit.draws, ["lower", "est", "upper"], [0.025, 0.5, 0.975]
    assert fit.parameters.loc["cube", columns].tolist() == pytest.approx(
        (draws["visual=~x2"] ** 3).quantile(shares).tolist()
    )
    implied = fit.implied(age=2, male=0).set_index("name").loc["visual~~visual", columns]
    assert implied.tolist() == pytest.approx(np.exp(2 * draws["var(visual)~age"]).quantile(shares).tolist())
    assert fit.parameters["p"].isna().all() and "2 chains of 500 draws" in fit.summary()


def test_scores_and_pointwise_likelihoods_follow_from_the_draws():
    fit, _, data = beside_stan("binary")
    draws, row, nodes = fit.draws, data.iloc[0], np.linspace(-6, 6, 121)[:, None]

    def effect(name):
        return draws[f"{name}~male"].to_numpy() * row["male"] if f"{name}~male" in draws else 0.0

    factor = effect("f") + np.exp(effect("var(f)") / 2) * nodes + np.zeros(len(draws))
    weights = stats.norm.pdf(nodes) * 0.1
    for item in (each.name for each in fit.model.items):
        loading = draws[f"f=~{item}"].to_numpy() + effect(f"loading(f,{item})")
        logit = loading * factor + effect(item) - draws[f"{item}|t1"].to_numpy()
        weights = weights * stats.logistic.cdf(logit * (2 * row[item] - 1))
    exported = fit.to_arviz()
    assert exported["log_likelihood"]["responses"].shape == (2, 500, 200)
    assert exported["log_likelihood"]["responses"].values[..., 0].ravel() == pytest.approx(
        np.log(weights.sum(axis=0)), abs=1e-3
    )
    assert np.array_equal(exported["posterior"]["f~male"].values.ravel(), draws["f~male"])

    weights = weights / weights.sum(axis=0) / len(draws)
    mean = (weights * factor).sum()
    expected = [mean, np.sqrt((weights * (factor - mean) ** 2).sum())]
    assert fit.scores(data[:1])[["f", "f_se"]].iloc[0].tolist() == pytest.approx(expected, abs=0.05)


def test_a_saved_fit_keeps_its_draws(tmp_path):
    fit, _, data = beside_stan("continuous")
    fit.save(tmp_path / "fit.json")
    loaded = mnlfa.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.draws, fit.draws)
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(*(each.scores(data[:3], "plausible", seed=1) for each in (fit, loaded)))


@pytest.mark.parametrize(("acceptance", "method"), [(None, "split HMC"), (80, "NUTS")])
def test_random_effects_are_sampled_through_the_objective(acceptance, method):
    """With the variances known, the mean's posterior is normal, and a unit's likelihood is multivariate normal."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.repeat(np.arange(6), 3), "y": 2 + rng.normal(size=18)})
    model = 'y ~ prior("normal(0, 1)")*1 + (1 | unit); y ~~ 1*y; random(y) ~~ 2*random(y)'
    fit = mnlfa.fit(model, data, estimator="bayes", chains=2, warmup=50, samples=100, acceptance=acceptance)
    assert fit.to_dict()["sampling"]["method"] == method
    precision, draws = 1 + 6 / (2 + 1 / 3), fit.draws["y~1"]
    standard = (draws - data["y"].mean() * (precision - 1) / precision) * np.sqrt(precision)
    assert abs(standard.mean()) < 0.35 and 0.75 < standard.std() < 1.25
    expected = stats.multivariate_normal(np.full(3, draws.iloc[0]), 2 + np.eye(3)).logpdf(
        data["y"].to_numpy().reshape(6, 3)
    )
    assert fit.to_arviz()["log_likelihood"]["responses"].values[0, 0] == pytest.approx(expected)


def test_a_model_that_only_the_defaults_would_identify_is_not_sampled(pupils):
    with pytest.warns(mnlfa.FitWarning, match="no anchor"):
        fit = mnlfa.fit("f =~ x1..x3; f + x1..x3 ~ male", pupils, estimator="bayes")
    assert not fit.trustworthy
    with pytest.raises(mnlfa.ModelError, match="no draws"):
        fit.to_arviz()


def test_classification_intervals_agree_with_those_of_the_mode():
    fit, _, data = beside_stan("continuous")
    mode = mnlfa.fit(fit.model.source.text, data, prior=fit.model.options.prior)
    sampled, curved = (
        mnlfa.classify(each, by="male", select=0.25).estimates.set_index("index") for each in (fit, mode)
    )
    columns = ["lower", "upper"]
    for index in ("proportion_selected", "sensitivity"):
        assert sampled.loc[index, columns].to_numpy() == pytest.approx(curved.loc[index, columns].to_numpy(), abs=0.04)
