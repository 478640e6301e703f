"""The indices against a paper, enumeration, large simulations and repeated samples."""

import copy
import itertools
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad_vec
from scipy.special import expit
from scipy.stats import norm

import mnlfa_lang as mnlfa

RATES = ["proportion_selected", "success_ratio", "sensitivity", "specificity"]
N = 150_000

TABLE_1 = """
@group g
@levels g 1 2
f1 =~ 0.7*y1 + 0.7*y2 + 0.7*y3 + 0.7*y4 + 0.7*y5 + 0.3*y10
f2 =~ 0.7*y6 + 0.7*y7 + 0.7*y8 + 0.7*y9 + 0.7*y10
f1 ~~ 1*f1 + 0.2*f2; f2 ~~ 1*f2
y1..y3 + y6..y9 ~ 0*1
y4 ~ c(0, 0.3)*1; y5 ~ c(0, -0.1)*1; y10 ~ c(0, 0.5)*1
""" + "\n".join(f"y{j} ~~ 0.51*y{j}" for j in range(1, 11))

GROUPS = """
@group g
@levels g a b c
f ~ c(0, -0.5, 0.4)*1; f ~~ c(1, 1.4, 0.7)*f
h ~ c(0, 0.3, 0)*1; h ~~ 1*h + c(0.3, 0.5, 0)*f
"""
CONTINUOUS = """
f =~ 0.8*y1 + c(0.7, 0.4, 0.9)*y2 + 0.3*y3
h =~ 0.9*y3 + 0.6*y4
y1 ~ c(1, 1.5, 1)*1; y2..y4 ~ 2*1
y1 ~~ c(0.5, 0.9, 0.5)*y1 + c(0.2, 0.3, -0.1)*y4; y2 ~~ 0.6*y2; y3 ~~ 0.4*y3; y4 ~~ 0.7*y4
"""
ORDINAL = """
f =~ 1.5*y1 + c(2, 1, 2)*y2 + 1.2*y3
h =~ 1.8*y3 + 1.4*y4 + 2*y5
y1 | -1*t1 + c(0, 0.6, 0)*t2 + 1.5*t3; y2 | 0*t1 + 1*t2; y3 | -2*t1 + 0*t2 + 1*t3
y4 | c(0.5, 0.5, -0.5)*t1; y5 | -1*t1 + 0*t2 + 2*t3
"""
MIXED = ORDINAL + "@link probit\n@gpcm y3\n@levels y1 1 2 4 8\nf =~ 0.8*z\nz ~~ c(0.5, 1, 0.5)*z\nz ~ c(3, 3, 3.5)*1\n"
AGES = """
f =~ 1.5*y1 + 2*y2 + 1*y3 + 1.7*y4
f ~~ 1*f
f ~ 0.4*male + 0.3*age; var(f) ~ 0.2*age
y1 | -1*t1 + 1*t2; y2 | 0*t1 + 1*t2; y3 | -1*t1 + 0*t2; y4 | 0.5*t1
"""
DIF = "y1 ~ 0.8*male + -0.5*age\nloading(y2) ~ 0.3*age\n"


def people(n=N):
    rng = np.random.default_rng(0)
    age = rng.uniform(-2, 2, n)
    return pd.DataFrame({"age": age, "male": 1 * (rng.random(n) < expit(age))})


def assert_agrees(row, drawn, result, model="fitted"):
    """To within four standard errors of the simulation."""
    score = drawn[result.item_weights.index].to_numpy(float) @ result.item_weights.to_numpy()
    latent = drawn[result.factor_weights.index].to_numpy() @ result.factor_weights["weight"].to_numpy()
    selected, able = score >= result.cuts["cut"][model] - 1e-9, latent > result.cuts["latent_cut"][model]
    for name, hits in zip(RATES, [selected, able[selected], selected[able], ~selected[~able]]):
        assert row[name] == pytest.approx(hits.mean(), abs=4 * hits.std() / np.sqrt(len(hits))), name
    return score, latent


def test_the_population_row_of_table_1():
    result = mnlfa.classify(TABLE_1, select=0.25, factor_weights={"f1": 0.7, "f2": 0.3})
    assert list(result.item_weights.sort_values()) == [0.3] * 5 + [0.7] * 5
    published = [[0.236, 0.822, 0.774, 0.944], [0.264, 0.781, 0.826, 0.923]]
    np.testing.assert_allclose(result.fitted[RATES], published, atol=5e-4)
    assert result.level is None


def test_tables_3_and_4_from_the_published_moments():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lai_zhang.py"))
    np.testing.assert_allclose(example["found"], example["published"], atol=2.5e-3)  # Table 2 has two decimals
    assert example["results"]["all five"].fitted["adverse_impact"]["male"] == pytest.approx(0.935, abs=2.5e-3)


@pytest.mark.parametrize(
    ("items", "weights"),
    [
        (CONTINUOUS, {"y2": -0.2}),
        (ORDINAL, {}),
        (ORDINAL, {"y1": 0.8123, "y2": 1.0457, "y3": 0.6391, "y4": -0.1179}),
        (MIXED, {}),
    ],
    ids=["continuous", "ordinal", "uneven", "mixed"],
)
def test_three_groups_agree_with_a_simulation(items, weights):
    sizes = {"a": N, "b": N // 2, "c": N // 2}
    model = GROUPS + items
    result = mnlfa.classify(model, select=0.3, factor_weights={"f": 1, "h": 0.5}, item_weights=weights, mixing=sizes)
    drawn = mnlfa.simulate(model, n=sizes, seed=1, factors=True)
    for name, group in drawn.groupby("g"):
        score, latent = assert_agrees(result.fitted.loc[name], group, result)
        ellipse = result.distributions.set_index(["model", "name"]).loc["fitted", name]
        moments = [latent.mean(), score.mean(), latent.std(), score.std(), np.corrcoef(score, latent)[0, 1]]
        np.testing.assert_allclose(ellipse, moments, rtol=0.01, atol=0.02)
    selected = result.groups["mixing"] @ result.fitted["proportion_selected"]
    qualified = result.groups["mixing"] @ (result.fitted["true_positive"] + result.fitted["false_negative"])
    assert selected == pytest.approx(result.cuts["proportion_selected"]["fitted"]) == qualified
    assert selected == pytest.approx(0.3, abs=1e-6) or result.discrete


def test_matching_and_invariance_are_the_models_that_they_describe():
    settings = {"cut": 6.0, "mixing": {"a": 2, "b": 1, "c": 1}}
    result = mnlfa.classify(GROUPS + CONTINUOUS, reference_group="b", **settings)
    averaged = CONTINUOUS
    for by_group in ["0.7, 0.4, 0.9", "1, 1.5, 1", "0.5, 0.9, 0.5", "0.2, 0.3, -0.1"]:
        averaged = averaged.replace(f"c({by_group})", str(np.array(by_group.split(","), float) @ [0.5, 0.25, 0.25]))
    pd.testing.assert_frame_equal(result.invariant, mnlfa.classify(GROUPS + averaged, **settings).fitted)
    like_b = "@group g\n@levels g a b c\nf ~ -0.5*1; f ~~ 1.4*f; h ~ 0.3*1; h ~~ 1*h + 0.5*f\n"
    drawn = mnlfa.simulate(like_b + CONTINUOUS, n={"a": N, "c": N}, seed=2, factors=True)
    for name, group in drawn.groupby("g"):
        assert_agrees(result.matched.loc[name], group, result)
    ratios = result.matched["proportion_selected"] / result.fitted["proportion_selected"]["b"]
    np.testing.assert_allclose(result.fitted["adverse_impact"], ratios)


@pytest.mark.parametrize("count", [4, 12], ids=["tallied", "rounded"])
def test_binary_items_with_uneven_weights_agree_with_enumeration(count):
    rng = np.random.default_rng(3)
    loadings, thresholds, weights = rng.uniform([[1], [-1], [0.5]], [[3], [2], [2]], (3, count)).round(4)
    model = "f ~~ 1*f\n" + "\n".join(
        f"f =~ {a}*y{j}; y{j} | {t}*t1" for j, (a, t) in enumerate(zip(loadings, thresholds))
    )
    result = mnlfa.classify(model, select=0.2, item_weights={f"y{j}": w for j, w in enumerate(weights)})
    patterns = np.array(list(itertools.product([0, 1], repeat=count)))
    patterns = patterns[patterns @ weights >= result.cuts["cut"]["fitted"] - 1e-9]

    def selected(f):
        return expit((2 * patterns - 1) * (loadings * f - thresholds)).prod(axis=1).sum() * norm.pdf(f)

    share = quad_vec(selected, -8, 8, epsrel=1e-6)[0]
    both = quad_vec(selected, norm.isf(share), 8, epsrel=1e-6)[0]
    found = result.fitted.loc["all", ["proportion_selected", "true_positive"]]
    np.testing.assert_allclose(found.astype(float), [share, both], atol=1e-5 if count == 4 else 2e-4)


def test_ties_at_the_cut_are_all_selected():
    model = GROUPS + ORDINAL
    shares = {cut: mnlfa.classify(model, cut=cut).cuts.loc["fitted"] for cut in (7, 7.2, 8)}
    assert shares[7.2].equals(shares[8]) and shares[7.2]["cut"] == 8
    low, high = shares[8]["proportion_selected"], shares[7]["proportion_selected"]
    for nearer, cut in ((0.4, 8), (0.6, 7)):
        assert mnlfa.classify(model, select=low + nearer * (high - low)).cuts.loc["fitted"].equals(shares[cut])


def test_groups_average_over_their_own_other_covariates():
    covariates = people()
    result = mnlfa.classify(AGES + DIF, "male", data=covariates, cut=5)
    for male, group in mnlfa.simulate(AGES + DIF, covariates, seed=4, factors=True).groupby("male"):
        assert_agrees(result.fitted.loc[str(male)], group, result)
    women = covariates[covariates["male"] == 0]
    as_men = mnlfa.simulate(AGES + DIF.replace("0.8*male", "0.8*one"), women.assign(one=1), seed=5, factors=True)
    assert_agrees(result.matched.loc["1"], as_men, result)
    averaged = covariates.assign(share=covariates["male"].mean())
    drawn = mnlfa.simulate(AGES + DIF.replace("0.8*male", "0.8*share"), averaged, seed=6, factors=True)
    assert_agrees(result.invariant.loc["1"], drawn[drawn["male"] == 1], result, "invariant")
    assert (result.invariant["adverse_impact"] == 1).all()


def test_curves_share_one_cut_from_the_whole_population():
    covariates = people()
    result = mnlfa.classify(AGES + DIF, "age", data=covariates, select=0.3, at=[-1.5, 1])
    everyone = mnlfa.simulate(AGES + DIF, covariates, seed=7, factors=True)
    share = result.cuts["proportion_selected"]["fitted"]
    assert (everyone.filter(like="y").sum(axis=1) >= result.cuts["cut"]["fitted"]).mean() == pytest.approx(
        share, abs=4e-3
    )
    assert (everyone["f"] > result.cuts["latent_cut"]["fitted"]).mean() == pytest.approx(share, abs=4e-3)
    assert list(result.fitted.index) == ["-1.5", "1"]
    for name, row in result.fitted.iterrows():
        there = covariates.assign(age=float(name), mean=covariates["age"].mean())
        assert_agrees(row, mnlfa.simulate(AGES + DIF, there, seed=8, factors=True), result)
    drawn = mnlfa.simulate(AGES + DIF.replace("age", "mean"), there, seed=9, factors=True)
    assert_agrees(result.invariant.loc["1"], drawn, result, "invariant")
    without_dif = mnlfa.classify(AGES, "age", data=covariates, select=0.3)
    np.testing.assert_allclose(without_dif.difference[[*RATES, "adverse_impact"]], 0, atol=1e-12)


@pytest.mark.parametrize("items", [CONTINUOUS, ORDINAL], ids=["continuous", "ordinal"])
def test_shorter_tests_select_the_same_proportion(items):
    model, weights = GROUPS + items, {"f": 1, "h": -0.5}
    result = mnlfa.classify(model, cut=1.5, factor_weights=weights, drop_items=True, each_factor=True)
    share = result.cuts["proportion_selected"]["fitted"]
    without = mnlfa.classify(model, select=share, factor_weights=weights, item_weights={"y2": 0})
    alone = mnlfa.classify(model, select=share, factor_weights={"h": -0.5})
    for table, expected in (
        (result.without_item.query("item == 'y2'"), without),
        (result.factor_alone.query("factor == 'h'"), alone),
    ):
        np.testing.assert_allclose(table[RATES], pd.concat([expected.fitted, expected.invariant])[RATES])


def test_a_higher_order_factor_weights_the_items_below_it():
    model = CONTINUOUS + "@group g\n@levels g a b c\ntop =~ 0.8*f + 0.6*h\ntop ~~ 1*top; f ~~ 0.4*f; h ~~ 0.5*h"
    result = mnlfa.classify(model, select=0.1, factor_weights={"top": 2})
    assert list(result.item_weights) == [2] * 4
    assert_agrees(result.fitted.loc["b"], mnlfa.simulate(model, n={"b": N}, seed=10, factors=True), result)


def test_intervals_cover_in_repeated_samples():
    model = "@group g\n@equal loadings intercepts residuals\n@partial y1~1\nf =~ y1 + y2 + y3 + y4"
    truth = "@group g\n@levels g a b\nf =~ 1*y1 + 0.8*y2 + 0.7*y3 + 0.9*y4\nf ~~ c(1, 1.3)*f; f ~ c(0, -0.4)*1\n"
    truth += "y1 ~ c(0, -0.4)*1; y2..y4 ~ 0*1\n" + "\n".join(f"y{j} ~~ 0.6*y{j}" for j in range(1, 5))
    true = mnlfa.classify(truth, select=0.25).estimates["est"]
    drawn = mnlfa.simulate(truth, n={"a": 100 * 300, "b": 100 * 300}, seed=11)
    samples = [mnlfa.classify(mnlfa.fit(model, drawn[at::100]), select=0.25).estimates for at in range(100)]
    varying = samples[0]["se"] > 0
    covered = np.mean([(each["lower"] < true) & (true < each["upper"]) for each in samples], axis=0)[varying]
    assert 0.92 < covered.mean() < 0.98 and covered.min() > 0.87
    spread = np.std([each["est"] for each in samples], axis=0) / np.mean([each["se"] for each in samples], axis=0).clip(
        1e-9
    )
    np.testing.assert_allclose(spread[varying], 1, atol=0.25)


@pytest.fixture(scope="module")
def mixed_fit():
    truth = AGES + DIF + "h =~ 1*z + 1.5*y5 + 1*y6\nh ~~ 1*h + 0.4*f\nz ~~ 0.5*z; z ~ 0*1; y5 | 0*t1; y6 | 1*t1"
    model = "@std_lv\nf =~ y1..y4\nh =~ z + y5 + y6\n@ordinal y1..y3\nf + var(f) + y1 + loading(y2) ~ male + age"
    return mnlfa.fit(model, mnlfa.simulate(truth, people(1500), seed=12))


@pytest.mark.parametrize(
    "settings",
    [{"by": "male", "cut": 6, "item_weights": {"z": 0}}, {"by": "age", "select": 0.2, "at": [1]}],
    ids=["discrete", "mixed"],
)
def test_the_linearisation_agrees_with_recomputing_everything(mixed_fit, settings):
    """With one direction of uncertainty, a standard error is the size of the slope along it."""
    solution = mixed_fit.record.solution
    direction = solution.root @ np.random.default_rng(13).normal(size=(solution.root.shape[1], 1))

    def estimates(level=None, **changes):
        record = copy.copy(mixed_fit.record)
        record.solution = replace(solution, **changes)
        return mnlfa.classify(mnlfa.Fit(record), level=level, **settings).estimates

    up, down = (estimates(vector=solution.vector + step * direction[:, 0])["est"] for step in (0.05, -0.05))
    slopes = (up - down).abs() / 0.1
    np.testing.assert_allclose(
        estimates(0.95, root=direction)["se"], slopes, rtol=0.05, atol=0.02 * slopes.mean() + 2e-4
    )
