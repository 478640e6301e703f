import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.checks.cumulative import mixture_p
from mnlfa_lang.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def draw(rng, n, dif=lambda age: 0, impact=lambda age: 0.3 * age, binary=False):
    """Six items, of which y3 has the DIF."""
    age = rng.uniform(-2, 2, n).round(1)
    factor = impact(age) + rng.normal(size=n)
    predictors = {f"y{at}": factor + dif(age) * (at == 3) + at / 4 - 1 for at in range(1, 7)}
    if binary:
        return pd.DataFrame({"age": age} | {y: 1.0 * (rng.random(n) < expit(1.5 * x)) for y, x in predictors.items()})
    return pd.DataFrame({"age": age} | {y: x + rng.normal(size=n) for y, x in predictors.items()})


def test_the_tail_of_a_sum_of_chi_squares_matches_closed_forms():
    for statistic in (0.5, 4.0, 9.0, 30.0, 200.0):
        assert mixture_p(3 * statistic, np.full(4, 3.0)) == pytest.approx(stats.chi2.sf(statistic, 4), rel=0.02)
        assert mixture_p(statistic, np.array([1.0, 0.0])) == pytest.approx(stats.chi2.sf(statistic, 1), rel=0.15)
    # Watson's distribution, whose 5% point is 0.187.
    assert mixture_p(0.1869, np.repeat(1 / (2 * np.pi * np.arange(1, 2000)) ** 2, 2)) == pytest.approx(0.05, rel=0.03)


def test_a_u_shape_that_a_linear_test_misses_is_found_and_located():
    data = draw(np.random.default_rng(1), 1500, dif=lambda age: 0.4 * age**2, binary=True)
    fit = mnlfa.fit("f =~ y1..y6; f + y3 ~ age", data, std_lv=True)
    found = fit.dif_along("age")
    assert fit.parameters.loc["y3~age", "p"] > 0.05
    assert found.flagged == found.set_aside == ("y3",)
    row = found.items.loc["y3"]
    assert (row["parameter"], row["side"]) == ("intercept", "lower")
    assert (row["from"], row["to"]) == pytest.approx((-1.15, 1.15), abs=0.4)
    assert "y3: its intercept is lower where age is" in str(found)
    assert [axes.get_title() for axes in found.plot(["y1", "y3"]).axes] == ["y1", "y3 *"]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("model", ["f =~ y1..y6", "f =~ y1..y6; f ~ age", "f =~ y1..y6; y2 ~ age"])
def test_impact_that_the_model_omits_is_not_taken_for_dif(model, binary):
    data = draw(np.random.default_rng(2), 8000, impact=lambda age: 0.3 * age + 0.4 * age**2, binary=binary)
    assert mnlfa.fit(model, data, std_lv=True).dif_along("age").flagged == ()


def test_one_items_large_dif_does_not_spread_to_the_others():
    data = draw(np.random.default_rng(3), 4000, dif=lambda age: 0.8 * (age > 0.5))
    data.iloc[:50, 1:] = np.nan  # rows that are dropped must not shift the covariate
    assert mnlfa.fit("f =~ y1..y6", data).dif_along("age").flagged == ("y3",)


def test_it_holds_its_level_with_effects_in_the_model_weights_clusters_and_gaps():
    rng, school, p = np.random.default_rng(4), np.arange(400) // 4, []
    for _ in range(60):
        data = draw(rng, 400, dif=lambda age: 0.3 * age).sort_values("age")
        data = data.assign(school=school, w=np.exp(0.4 * rng.normal(size=400)))
        data["y4"] += 0.6 * rng.normal(size=100)[school]
        data = data.mask((rng.random(data.shape) < 0.1) & data.columns.str.startswith("y"))
        fit = mnlfa.fit("f =~ y1..y6; f + y3 + loading(y3) ~ age", data, weights="w", cluster="school")
        p.append(fit.dif_along("age").items["p"])
    assert pd.DataFrame(p).mean().to_numpy() == pytest.approx(0.5, abs=0.12)
    assert 0.02 < np.mean(np.less(p, 0.05)) < 0.08


def test_with_two_values_it_is_the_likelihood_ratio_test_of_the_item():
    data = draw(np.random.default_rng(5), 6000, dif=lambda age: 0.1 * (age > 0)).assign(
        old=lambda d: 1 * (d["age"] > 0)
    )
    model = "f =~ y1..y6; f + var(f + y1..y6) ~ old"
    fit = mnlfa.fit(model, data)
    expected = mnlfa.compare(fit, mnlfa.fit(f"{model}; y3 + loading(y3) ~ old", data)).p
    assert np.log(fit.dif_along("old", alpha=1e-12).items.loc["y3", "p"]) == pytest.approx(np.log(expected), rel=0.1)


def test_only_the_order_of_the_covariate_matters(pupils):
    pupils["years"] = pupils["age"].round().clip(-1, 2).mask(np.arange(301) % 10 == 0)
    first = mnlfa.fit("f =~ x1 + x2 + x3 + x9; f ~ male", pupils).dif_along("years")
    words = pd.Categorical.from_codes((pupils["years"] + 1).fillna(-1).astype(int), ["w", "c", "x", "a"], ordered=True)
    changed = pupils.assign(years=words, x2=-10 * pupils["x2"]).sample(frac=1, random_state=0)
    second = mnlfa.fit("f =~ x9 + x3 + x2 + x1; f ~ male", changed, std_lv=True).dif_along("years")
    assert second.items["p"].to_dict() == pytest.approx(first.items["p"].to_dict(), abs=1e-4)
    assert (second.n_obs, second.n_missing) == (270, 31)
    assert [label.get_text() for label in second.plot().axes[-1].get_xticklabels()] == ["w", "c", "x", "a"]


def test_an_item_with_nothing_left_to_test_says_so(pupils):
    found = mnlfa.fit("f =~ x1 + x2 + x3 + x9; f + x3 + loading(x3) ~ male", pupils).dif_along("male")
    assert list(found.items["p"].isna()) == [False, False, True, False]
    assert "x3: no test, as its change along the covariate is already in the model" in str(found)


@pytest.mark.parametrize(
    ("covariate", "message"),
    [("agee", "no column agee"), ("x1", "is an item"), ("one", "does not vary"), ("town", "no order")],
)
def test_a_column_that_cannot_serve_is_refused(pupils, covariate, message):
    fit = mnlfa.fit("f =~ x1..x3", pupils.assign(one=1, town=np.resize(["Ayr", "Bath", "Cork"], 301)))
    with pytest.raises(mnlfa.MnlfaError, match=message):
        fit.dif_along(covariate)


def test_the_command_prints_and_plots(capsys, tmp_path):
    command = ["fit", str(EXAMPLES / "holzinger.mnl"), "--plot", str(tmp_path / "along.svg")]
    assert main(command) == 2
    assert main([*command, "--dif-along", "grade", "--format", "json"]) == 0
    found = json.loads(capsys.readouterr().out)["dif_along"]
    assert (found["covariate"], len(found["items"])) == ("grade", 9)
    assert "<svg" in (tmp_path / "along.svg").read_text(encoding="utf-8")
