"""`dif` by many levels of few rows, where one level's noise can pass for DIF."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.dif.small_levels import _bartlett_factor, _shortfall

CATEGORICAL = "@ordinal y1..y4\nf =~ y1..y6"


def small_sites(seed, count, size, continuous=False, shift=0.0):
    """The factor's variance is the same everywhere. y2 is easier by `shift` in every fourth site."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    n = len(site)
    trait = rng.normal(size=n) + 0.3 * rng.normal(size=count)[site]
    latent = 1.4 * trait[:, None] + (1.5 * rng.normal(size=(n, 6)) if continuous else rng.logistic(size=(n, 6)))
    latent[:, 1] += shift * (site % 4 == 0)
    answers = latent if continuous else np.c_[np.digitize(latent[:, :4], [-1, 0, 1]), latent[:, 4:] > 0]
    data = pd.DataFrame(answers, columns=[f"y{k}" for k in range(1, 7)])
    return data.assign(site=[f"s{k:02}" for k in site], w=rng.uniform(0.5, 2, n), person=np.arange(n))


@pytest.mark.parametrize("options", [{"weights": "w"}, {"weights": "w", "cluster": "person"}], ids=str)
def test_robust_errors_find_no_dif_where_there_is_none(options):
    runs = [mnlfa.dif(CATEGORICAL, small_sites(seed, 12, 30), "site", **options) for seed in range(4)]
    p = np.concatenate([each.contrasts["p"].dropna() for each in runs])
    assert not any(each.flagged for each in runs) and p.min() > 0.05 / len(p)


@pytest.mark.parametrize("anchors", ["auto", "alignment"])
def test_continuous_items_have_no_dif_where_there_is_none(anchors):
    runs = [mnlfa.dif("f =~ y1..y6", small_sites(seed, 20, 12, continuous=True), "site", anchors) for seed in range(3)]
    p = np.concatenate([each.contrasts["p"].dropna() for each in runs])
    assert not any(each.flagged for each in runs) and 0.01 < (p < 0.05).mean() < 0.06


def test_named_anchors_find_no_dif_where_there_is_none():
    sets = [small_sites(seed, 10, 15, continuous=True) for seed in range(6)]
    runs = [mnlfa.dif("f =~ y1..y6", each, "site", "y1,y3,y5", follow_ups=False, weights="w") for each in sets]
    p = np.concatenate([each.contrasts["p"].dropna() for each in runs])
    assert not any(each.flagged for each in runs) and (p < 0.05).mean() < 0.07


def test_the_likelihood_ratio_stays_the_default_until_levels_are_small():
    def against_anchors(size, **options):
        data = small_sites(0, 5, size, continuous=True, shift=2.5)
        return mnlfa.dif("f =~ y1..y6", data, "site", "y1,y3,y5", follow_ups=False, **options)

    large, small = against_anchors(120), against_anchors(25)
    assert (large.settings["test"], small.settings["test"]) == ("lrt", "score")
    assert large.flagged == small.flagged == ("y2",)
    with pytest.warns(mnlfa.FitWarning, match="so few rows"):
        assert against_anchors(25, test="lrt").settings["test"] == "lrt"


@pytest.mark.filterwarnings("ignore:weak levels")
@pytest.mark.parametrize("test", ["wald", "score"])
def test_a_levels_factor_is_not_taken_over_by_the_studied_items(test):
    data = small_sites(7004, 8, 70, continuous=True, shift=2.5)
    tests = mnlfa.dif("f =~ y1..y6", data, "site", "y1,y3,y5", test=test, follow_ups=False)
    lines = "f =~ y1..y6; f + var(f) + y2 + y4 + y6 + loading(y2) + loading(y4) + loading(y6) ~ site"
    whole = mnlfa.fit(lines + "".join(f"; var(y{k}) ~ site" for k in range(1, 7)), data).parameters["est"]
    assert tests.flagged == ("y2",)
    assert tests.impact["est"].to_numpy() == pytest.approx(whole[tests.impact.index].to_numpy(), abs=0.01)


@pytest.mark.filterwarnings("ignore:few clusters", "ignore:at a boundary")
@pytest.mark.parametrize("shift", [0, 4])
def test_named_anchors_with_two_clusters_in_a_level(shift):
    sets = [small_sites(seed, 8, 20, continuous=True, shift=shift).eval("school = person // 10") for seed in range(4)]
    runs = [mnlfa.dif("f =~ y1..y6", each, "site", "y1,y3,y5", follow_ups=False, cluster="school") for each in sets]
    assert {item for each in runs for item in each.flagged} == ({"y2"} if shift else set())


def test_nearly_separated_levels_add_nothing_to_an_items_joint_test():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(20), 25)
    answers = 1.0 * (1.7 * rng.normal(size=(500, 1)) + rng.logistic(size=(500, 10)) > 0)
    data = pd.DataFrame(answers, columns=[f"y{k}" for k in range(1, 11)]).assign(site=site, w=rng.gamma(3, size=500))
    items = mnlfa.dif("f =~ y1..y10", data, "site", weights="w", categorical="site").items
    assert stats.chi2.sf(items["chisq"], items["df"]).min() > 0.01


@pytest.mark.parametrize("seed", [1, 7])
def test_no_level_runs_away_among_many(seed):
    tests = mnlfa.dif(CATEGORICAL, small_sites(seed, 30, 30), "site")
    assert tests.trustworthy and not tests.flagged and tests.impact["est"].abs().max() < 3


@pytest.mark.parametrize("continuous", [False, True])
def test_dif_is_found_whatever_the_reference_and_the_weights_unit(continuous):
    model, data = "f =~ y1..y6" if continuous else CATEGORICAL, small_sites(0, 8, 40, continuous, shift=2.5)
    plain = mnlfa.dif(model, data, "site", weights="w")
    other = mnlfa.dif(model, data.assign(w=1000 * data["w"]), "site", weights="w", reference={"site": "s03"})
    assert plain.flagged == other.flagged == ("y2",)
    # The normal approximation is taken at a slightly different point. Without DIF these chi-squares have an SD of 5.
    assert other.items["chisq"].to_numpy() == pytest.approx(plain.items["chisq"].to_numpy(), rel=0.05, abs=1)


@pytest.mark.parametrize("rows", [5, 15, 400])
def test_the_corrected_test_of_a_line_is_the_exact_f_test(rows):
    rng = np.random.default_rng(rows)
    design, y = np.c_[np.ones(rows), rng.normal(size=rows)], 0.3 + rng.normal(size=rows)
    line, (residual,) = np.linalg.lstsq(design, y)[:2]
    variance = residual / rows * np.linalg.inv(design.T @ design)
    chisq = line @ np.linalg.solve(variance * _bartlett_factor(line, variance, rows), line)
    assert stats.chi2.sf(chisq, 2) == pytest.approx(stats.f.sf((y @ y / residual - 1) * (rows - 2) / 2, 2, rows - 2))


@pytest.mark.parametrize("seed", range(5))
def test_a_floor_raises_only_the_directions_below_it(seed):
    variance, floor = (root @ root.T for root in np.random.default_rng(seed).normal(size=(2, 3, 4)))
    before, after = (
        np.sort(np.linalg.eigvals(np.linalg.solve(floor, each)).real)
        for each in (variance, variance + _shortfall(variance, floor))
    )
    assert after == pytest.approx(before.clip(min=1))
