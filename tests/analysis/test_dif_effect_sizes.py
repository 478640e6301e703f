import numpy as np
import pytest
from planted import ITEMS, MODEL, impact, people, with_dif
from scipy import special, stats

import mnlfa_lang as mnlfa

SIZES = ["signed", "unsigned", "d_macs"]


def analysed(data, by, continuous=True):
    """The effect sizes, and the estimates of the model that they come from."""
    found = mnlfa.dif(MODEL, data, by, ITEMS[3:], follow_ups=False, std_lv=True)
    fit = mnlfa.fit(with_dif(impact(by, continuous), by, ITEMS[:3]), data, std_lv=True)
    return found.effects.set_index("name")[SIZES], fit.parameters["est"]


def test_two_groups_have_nye_and_drasgows_closed_form():
    data = people()
    effects, est = analysed(data, "g")
    mean, variance, share = est["f~g"], np.exp(est["var(f)~g"]), data["g"].mean()
    for name, items in {"y2": ["y2"], "y3": ["y3"], "all items": ITEMS}.items():
        loading = sum(est[f"f=~{item}"] for item in items)
        shift, tilt = (sum(est.get(form.format(item), 0) for item in items) for form in ("{}~g", "loading(f,{})~g"))
        residuals = [sum(est[f"{y}~~{y}"] * np.exp(g * est[f"var({y})~g"]) for y in items) for g in (0, 1)]
        pooled = (1 - share) * (loading**2 + residuals[0]) + share * ((loading + tilt) ** 2 * variance + residuals[1])
        centre, spread = shift + tilt * mean, abs(tilt) * np.sqrt(variance)
        unsigned = stats.foldnorm(abs(centre) / spread, scale=spread).mean()
        expected = [centre, unsigned, np.sqrt((centre**2 + spread**2) / pooled)]
        assert list(effects.loc[name]) == pytest.approx(expected, rel=2e-3)


def test_a_binary_item_and_a_continuous_covariate_against_integration():
    data = people(800, binary=True)
    effects, est = analysed(data, "x", continuous=False)
    x, (nodes, weights) = data[["x"]].to_numpy(), np.polynomial.hermite_e.hermegauss(61)
    f, weights = est["f~x"] * x + np.exp(est["var(f)~x"] * x / 2) * nodes, weights / weights.sum()

    def probability(at):
        return special.expit((est["f=~y3"] + est["loading(f,y3)~x"] * at) * f + est["y3~x"] * at - est["y3|t1"])

    difference, overall = probability(x) - probability(x.mean()), probability(x) @ weights
    parts = (difference * np.sign(x - x.mean()), abs(difference), difference**2)
    signed, unsigned, square = ((part @ weights).mean() for part in parts)
    expected = [signed, unsigned, np.sqrt(square / (overall * (1 - overall)).mean())]
    assert list(effects.loc["y3"]) == pytest.approx(expected, rel=0.02)  # x is taken in bins


def test_other_covariates_leave_an_effect_size_exact():
    data = people().assign(u=np.random.default_rng(0).normal(size=600))
    fit = mnlfa.fit(f"{MODEL}; f + y3 ~ x + u + w + g + site", data)
    exact = np.abs(fit.parameters.at["y3~x", "est"] * (data["x"] - data["x"].mean())).mean()
    found = fit.effect_sizes().set_index(["name", "contrast"]).at[("y3", "x"), "unsigned"]
    assert found == pytest.approx(exact, rel=0.02)
