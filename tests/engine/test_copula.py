"""Correlated residuals of binary and ordinal items, against normal rectangle probabilities."""

import brute_force
import numpy as np
import pytest
import zoo
from scipy import special, stats

from mnlfa_lang.engine.runtime.runner import computing

DATA = zoo.arbitrary_data(40)
N_ROWS = 14
NODES = {"near 1": 65, "at 0": 65}
MODELS = {
    "logit pair": "@ordinal o1 o2\nf =~ b1 + o1 + o2; o1 ~~ -0.6*o2; cor(o1, o2) + loading(o1) + o2 ~ x",
    "near 1": "@link probit\n@ordinal o1\nf =~ b1 + b2 + o1; b2 ~~ 0.95*o1",
    "at 0": "@link probit\n@ordinal o1\nf =~ b1 + b2 + o1; b2 ~~ 0*o1; cor(b2, o1) ~ 1e-12*x",
    "three outcomes": "@ordinal o1\nb1 + o1 + b2 ~ x; b1 ~~ 0.7*o1 + -0.6*b2; o1 ~~ -0.5*b2",
    "chain and continuous": "@link probit\nf =~ c1 + b1 + b2 + c2; b1 ~~ 0.5*b2; b2 ~~ -0.5?c2; c1 ~~ 0.4?b1",
}


def row_loglik(model, values, row, f):
    """Given the factor's values at some points."""
    x, items = row["x"], [item for item in model.items if not np.isnan(row[item.name])]
    normal = np.array([item.normal for item in items], bool)
    sd = np.array([np.sqrt(values.get(f"{item.name}~~{item.name}", 1.0)) for item in items])
    correlations = np.eye(len(items))
    for (i, first), (j, second) in ((a, b) for a in enumerate(items) for b in enumerate(items) if a != b):
        if (covariance := values.get(f"{first.name}~~{second.name}")) is not None:
            z = np.arctanh(covariance / sd[i] / sd[j]) + values.get(f"cor({first.name},{second.name})~x", 0) * x
            correlations[i, j] = correlations[j, i] = np.tanh(z)

    limits = np.zeros((2, len(items), len(f)))
    for at, item in enumerate(items):
        name, y = item.name, row[item.name]
        slope = values.get(f"f=~{name}", 0) + values.get(f"loading(f,{name})~x", 0) * x
        predictor = values.get(f"{name}~1", 0) + values.get(f"{name}~x", 0) * x + slope * f
        if item.normal:
            limits[:, at] = (y - predictor) / sd[at]
            continue
        cuts = np.array([-np.inf, *(values[slot.parameter_name()] for slot in item.extra_slots), np.inf])
        own = cuts[int(y) : int(y) + 2, None] - predictor
        limits[:, at] = own if model.options.link == "probit" else special.ndtri(special.expit(own))

    seen, among = limits[0, normal], correlations[np.ix_(normal, normal)]
    slopes = correlations[np.ix_(~normal, normal)] @ np.linalg.inv(among)
    rest = correlations[np.ix_(~normal, ~normal)] - slopes @ among @ slopes.T
    scale = np.sqrt(np.diag(rest))
    lower, upper = (limits[:, ~normal] - slopes @ seen) / scale[:, None]
    density = stats.multivariate_normal(cov=among).logpdf(seen.T) - np.log(sd[normal]).sum() if normal.any() else 0.0
    return density + np.log(np.maximum(brute_force.rectangle(lower, upper, rest / scale / scale[:, None]), 1e-300))


@pytest.mark.parametrize("name", MODELS)
def test_the_likelihood_matches_brute_force(name):
    with computing():
        likelihood, vector = zoo.problem(MODELS[name], DATA, nodes=NODES.get(name, 21))
        found = likelihood.by_row(vector, likelihood.persons)[:N_ROWS]
    model = likelihood.model
    values = dict(zip((row.name for row in model.parameters), likelihood.parameters.values(vector)))
    rows = DATA.iloc[likelihood.sample.rows[:N_ROWS]].to_dict("records")
    variance = [[values.get("f~~f", 1.0)]]
    expected = [
        brute_force.integrate(lambda f, row=row: row_loglik(model, values, row, f[0]), [0], variance, nodes=41)
        for row in rows
    ]
    assert any(np.isnan(row[item.name]) for row in rows for item in model.items)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_correlations_that_are_impossible_together_have_no_likelihood():
    with computing():
        likelihood, vector = zoo.problem(MODELS["three outcomes"].replace("-0.5*", "0.5*"), DATA)
        assert np.isnan(likelihood.by_row(vector, likelihood.persons)).all()
