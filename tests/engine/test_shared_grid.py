import brute_force
import numpy as np
import pandas as pd
import pytest
import zoo

import mnlfa_lang as mnlfa
from mnlfa_lang.engine.quadrature import accuracy, plans
from mnlfa_lang.engine.runtime.runner import computing

pytestmark = pytest.mark.cpu
DATA = zoo.arbitrary_data(240).assign(x=lambda frame: 1.0 * (frame["x"] > 0), level=np.arange(240) % 9 / 9)
MODELS = {
    "binary": "f =~ b1 + b2 + b3 + b4; f + var(f) + b2 + loading(b3) ~ x",
    "categories": zoo.INTEGRATED["categories"],
    "two factors": zoo.INTEGRATED["aligned"],
    "uncorrelated": "f =~ b1 + b2 + b3; g =~ b4 + b5 + b6; f ~~ 0*g; var(g) ~ x",
    "many classes": "f =~ b1 + b2 + b3 + b4; f + var(f) ~ level",
    "formula": "f =~ b1 + L*b2 + b3 + b4; L :~ a*exp(b*data(x))",
}


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_each_persons_own_nodes(name):
    with computing():
        likelihood, vector = zoo.problem(MODELS[name], DATA)
        own, basis = likelihood.with_plan(items=45, shared=None), np.eye(len(vector))
        copies = likelihood.persons.take(np.tile(np.arange(len(DATA)), 10))  # so that a class is summed in parts
        likelihood = likelihood.on(copies._replace(weights=copies.weights / 10))
        assert "even grid" in plans.describe(accuracy.refine(likelihood, vector).likelihood)
        for curvature in ("outer", "observed"):
            for found, expected in zip(*(each.evaluate(vector, basis, curvature) for each in (likelihood, own))):
                np.testing.assert_allclose(found, expected, atol=2e-4)
        found, expected = (
            np.vstack([scores for _, _, scores in each.person_scores(vector, basis, each.persons)])
            for each in (likelihood, own)
        )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("loading", "missing"), [(1.2, 0.1), (3.0, 0.9)], ids=["narrow posteriors", "wide ones"])
def test_a_long_tests_information_is_the_slope_of_its_gradient(loading, missing):
    rng = np.random.default_rng(3)
    trait, group = rng.normal(size=(2400, 1)), rng.integers(2, size=2400)
    latent = loading * trait + rng.logistic(size=(2400, 44)) + rng.normal(0, 0.5, 44)
    responses = np.where(rng.random(latent.shape) < missing, np.nan, 1.0 * (latent > 0) + (latent > 1.5))
    data = pd.DataFrame(responses, columns=[f"y{at}" for at in range(1, 45)]).assign(x=group)
    with computing():
        likelihood, vector = zoo.problem("@ordinal y1..y44\n@std_lv\nf =~ y1..y44; f + var(f) + y2 ~ x", data)
        likelihood, lines = accuracy.refine(likelihood, vector).likelihood, rng.normal(size=(len(vector), 4))
        assert "even grid" in plans.describe(likelihood)
        found = likelihood.evaluate(vector, lines, "observed").information
        up, down = (
            np.array([likelihood.evaluate(vector + step * line, lines).gradient for line in lines.T])
            for step in (1e-5, -1e-5)
        )
    np.testing.assert_allclose(found, (down - up) / 2e-5, atol=2e-6 * np.abs(found).max())


def errors_against_brute_force(loading, correlation, data, nodes):
    """Of the first five rows' log-likelihoods, on the plan that the engine chooses."""
    text = f"@std_lv\nf =~ {loading}*b1 + 1*b2; g =~ 1*b3 + 2*b4; f ~~ {correlation}*g"
    with computing():
        likelihood, vector = zoo.problem(text, data)
        refined = accuracy.refine(likelihood, vector)
        found = refined.likelihood.by_row(vector, likelihood.persons)[:5]
    model = likelihood.model
    values = dict(zip((row.name for row in model.parameters), likelihood.parameters.values(vector)))
    expected = [
        brute_force.integrate(
            lambda points, row=row: brute_force.item_logliks(model, values, row, dict(zip(model.factors, points))),
            *brute_force.prior(model, values, row),
            nodes=nodes,
        )
        for row in data.iloc[likelihood.sample.rows[:5]].to_dict("records")
    ]
    return found - expected, refined


@pytest.mark.parametrize(
    ("loading", "correlation", "shared"), [(1.5, 0.97, True), (5, 0.3, True), (1.5, 0.9999, False)]
)
def test_a_narrow_posterior_gets_a_finer_grid_or_its_own_nodes(loading, correlation, shared):
    errors, refined = errors_against_brute_force(loading, correlation, DATA, nodes=301)
    assert refined.reached and ("even grid" in plans.describe(refined.likelihood)) == shared
    np.testing.assert_allclose(errors, 0, atol=1e-5)


def test_an_item_that_is_nearly_a_step_leaves_the_shared_grid_and_its_error_is_not_understated():
    data = pd.DataFrame({"b1": [1, 0, 1, 0, 1], "b2": [1, 1, 0, 0, 1], "b3": [0, 1, 1, 0, 1], "b4": [1, 0, 1, 0, 1]})
    errors, refined = errors_against_brute_force(60, 0.3, data.assign(x=0.0), nodes=601)
    assert not refined.reached and "even grid" not in plans.describe(refined.likelihood)
    assert np.abs(errors).max() < 0.03 and abs(errors.sum()) < 2 * refined.error


def test_crossed_thresholds_have_no_likelihood():
    with computing():
        likelihood, vector = zoo.problem(MODELS["two factors"], DATA)
        vector[likelihood.parameters.names.index("threshold(o2,2)~x")] = 9.0
        assert likelihood.evaluate(vector, np.eye(len(vector)), "outer").loglik == -np.inf
        in_order = likelihood.persons.design[1] == 0
        assert (np.isfinite(likelihood.by_row(vector, likelihood.persons)) == in_order).all()


def test_a_fit_is_the_same_on_either_and_says_which(adolescents):
    model = "f =~ DS1..DS3 + DS8..DS10; f + var(f) + DS2 ~ male"
    shared, own = (mnlfa.fit(model, adolescents, std_lv=True, cluster="school", nodes=nodes) for nodes in (None, 45))
    assert "even grid" in shared.summary() and "adaptive quadrature, 45 nodes" in own.summary()
    assert shared.loglik == pytest.approx(own.loglik, abs=1e-4)
    np.testing.assert_allclose(shared.parameters[["est", "se"]], own.parameters[["est", "se"]], rtol=1e-3, atol=1e-5)
    assert shared.program.loglik(shared.vector) == pytest.approx(shared.loglik, abs=0.01)


def test_a_fits_program_checks_its_own_nodes():
    truth = "@std_lv\nf =~ 2.5*b1 + 2.5*b2; g =~ 2.5*b3 + 2.5*b4; f ~~ 0.985*g; b1..b4 | 0*t1"
    fit = mnlfa.fit(truth, mnlfa.simulate(truth, n=5000, seed=1))
    assert "even grid" in fit.summary()
    assert fit.program.loglik(fit.vector) == pytest.approx(fit.loglik, abs=0.01)
