"""Information, reliability and the families' moments against closed forms, their densities and simulation."""

import jax
import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.measurement import ItemCurve
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.ir.model import Item

FOUR = ("0", "1", "2", "3")
CASES = {
    "logit": (Item("y", "ordinal", FOUR), [-1, 0.2, 1.5]),
    "probit": (Item("y", "ordinal", FOUR), [-1, 0.2, 1.5]),
    "binary": (Item("y", "binary", FOUR[:2]), [0.4]),
    "gpcm": (Item("y", "gpcm", FOUR), [0.5, -0.2, 1]),
    "nominal": (Item("y", "nominal", FOUR), [0.5, -0.2, 1, 2.2, 0.4]),
    "poisson": (Item("y", "poisson"), []),
    "negbin": (Item("y", "negbin"), [0.6]),
    "continuous": (Item("y", "continuous"), [1.7]),
    "censored": (Item("y", "censored", lower=0.0, upper=2.0), [1.7]),
}


def support(item):
    """Responses, and the length or count that each stands for."""
    if item.categories or item.traits.counts:
        return np.arange(len(item.categories) or 200.0), 1.0
    low, high = (0, 2) if item.traits.limits else (-12, 12)
    inside = low + (high - low) * (np.arange(2000) + 0.5) / 2000
    return np.append(inside, [low, high]), np.append(np.full(2000, (high - low) / 2000), [item.traits.limits] * 2)


@pytest.mark.parametrize("name", CASES)
def test_a_familys_moments_and_information_follow_from_its_density(name):
    (item, extras), link = CASES[name], "probit" if name == "probit" else "logit"
    curve, (y, size) = ItemCurve(item, dict(zip(item.extra_slots, map(np.array, extras))), link), support(item)
    with computing():
        density = jax.jit(lambda y, at: item.traits.log_density(y, at, [*map(float, extras)], item.settings(link)))
        below, at, above = (np.asarray(density(1.0 * y, np.full(len(y), 0.7 + step))) for step in (-1e-4, 0, 1e-4))
    mass, predictor = np.exp(at) * size, np.array(0.7)
    assert curve.moments(predictor) == pytest.approx((mass @ y, mass @ y**2 - (mass @ y) ** 2), rel=1e-5)
    assert curve.information(predictor) == pytest.approx(mass @ ((above - below) / 2e-4) ** 2, rel=1e-5)
    if item.categories:
        assert curve.probabilities(predictor) == pytest.approx(mass)


def test_with_normal_items_both_have_closed_forms(pupils):
    fit = mnlfa.fit("f =~ x1 + x2 + x3 + x9; x2 ~~ x3; var(f) + loading(x2) + var(x1) ~ age", pupils)
    value, items = fit.implied(age=2).set_index("name")["est"], ["x1", "x2", "x3", "x9"]
    loadings, residual = value[[f"f=~{y}" for y in items]], np.diag(value[[f"{y}~~{y}" for y in items]])
    residual[1, 2] = residual[2, 1] = value["x2~~x3"]
    information = loadings @ np.linalg.solve(residual, loadings)
    np.testing.assert_allclose(fit.information(age=2)["information"], information)
    assert fit.reliability(age=2)["reliability"][0] == pytest.approx(1 - 1 / (1 + value["f~~f"] * information))


def test_reliability_is_the_scores_squared_correlation_with_the_truth(pupils):
    fit = mnlfa.fit("f =~ x1..x3; g =~ x4..x6; h =~ x7..x9; k =~ f + 1*g + 1*h; k + var(g) ~ male", pupils)
    drawn = mnlfa.simulate(fit, pd.DataFrame({"male": [1] * 20_000}), seed=1, factors=True)
    found = fit.scores(drawn)[list("fghk")].corrwith(drawn[list("fghk")]) ** 2
    assert list(fit.reliability(male=1)["reliability"]) == pytest.approx(list(found), abs=0.015)


def test_binary_items(adolescents):
    items = [f"FV{k}" for k in range(1, 9)]
    fit = mnlfa.fit("f =~ FV1..FV8; f + FV1 + loading(FV1) ~ male", adolescents[:1500], std_lv=True)
    value, table = fit.implied(male=1).set_index("name")["est"], fit.information(male=1)
    slopes = value[[f"f=~{y}" for y in items]].to_numpy()
    cuts = np.array([value[f"{y}|t1"] - value.get(f"{y}~1", 0) for y in items])

    def information(f):
        return slopes**2 @ (0.25 / np.cosh((np.outer(slopes, f) - cuts[:, None]) / 2) ** 2)

    np.testing.assert_allclose(table["information"], information(table["value"]), rtol=1e-6)
    z = np.linspace(-6, 6, 401)
    expected = 1 - np.average(1 / (1 + information(value["f~1"] + z)), weights=np.exp(-(z**2) / 2))
    reliability = fit.reliability(male=1)["reliability"][0]
    assert reliability == pytest.approx(expected, abs=1e-3)
    drawn = mnlfa.simulate(fit, pd.DataFrame({"male": [1] * 20_000}), seed=1, factors=True)
    # Information only approximates a posterior's variance. The manual quotes this gap.
    assert [reliability, fit.scores(drawn)["f"].corr(drawn["f"]) ** 2] == pytest.approx([0.57, 0.60], abs=0.01)
