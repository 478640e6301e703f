"""Rows that lack a covariate: which are kept, what the analyses make of them, and their scores."""

import numpy as np
import pandas as pd
import pytest
from incomplete import ITEMS, people
from scipy import stats

import mnlfa_lang as mnlfa
from mnlfa_lang.errors import DataError, MnlfaError, OptionError

BARE = "@missing_covariates model; @std_lv; f =~ y1..y4"
MODEL = f"{BARE}; f ~ male + age; y2 ~ age"


@pytest.fixture(scope="module")
def data():
    return people(500)


@pytest.fixture(scope="module")
def fit(data):
    return mnlfa.fit(MODEL, data)


def assert_same(first, second, names=("f~age", "y2~age"), tolerance=1e-5):
    assert first.loglik == pytest.approx(second.loglik, abs=100 * tolerance)
    one, other = (each.parameters.loc[list(names), ["est", "se"]] for each in (first, second))
    np.testing.assert_allclose(one, other, atol=tolerance)


def test_linear_effects_are_those_of_a_random_covariate(data):
    modelled = mnlfa.fit(f"{BARE}; f ~ z + age; y2 ~ age", data)
    random = mnlfa.fit("@std_lv; f =~ y1..y4; f ~ z + age; y2 ~ age; age ~ z", data)
    for name in ("f~z", "f~age", "y2~age"):
        np.testing.assert_allclose(*(e.parameters.loc[name, ["est", "se"]].tolist() for e in (modelled, random)), 1e-3)
    assert modelled.loglik == pytest.approx(random.loglik - mnlfa.fit("age ~ z", data).loglik, abs=0.005)


def test_the_summary_says_how_and_the_default_points_to_the_option(data, fit):
    gaps, summary = data[["male", "age"]].isna().sum(), fit.summary()
    assert f"male is missing in {gaps['male']} rows, and modelled by logistic regression on a constant" in summary
    assert f"age is missing in {gaps['age']} rows, and modelled by normal regression on male" in summary
    dropping = mnlfa.fit(MODEL, data, missing_covariates="drop")
    assert dropping.dropped == {f"missing {name}": count for name, count in gaps.items()}
    assert "`@missing_covariates model` would keep" in dropping.summary() and "would keep" not in summary
    assert_same(mnlfa.fit(MODEL, data.dropna(subset=["male", "age"])), dropping, tolerance=1e-12)


def test_orders_units_and_labels_do_not_matter(data):
    model = "@missing_covariates model; @auxiliary grade; @std_lv; f =~ {}; f + var(f) ~ {}; y2 ~ age"
    other = data[::-1].assign(male=data["male"].map({0: "woman", 1: "man"}), grade=100 - 7 * data["grade"])
    first = mnlfa.fit(model.format("y1..y4", "male + age"), data)
    second = mnlfa.fit(model.format("y4 + y3 + y2 + y1", "age + male"), other)
    assert first.loglik == pytest.approx(second.loglik, abs=1e-3)
    np.testing.assert_allclose(*(e.parameters.loc[["var(f)~age", "y2~age"], "z"] for e in (first, second)), atol=2e-3)


def test_a_covariate_that_another_column_all_but_determines_is_as_good_as_known(data):
    truth = data["age"].fillna(data["z"])
    data = data.assign(months=12 * truth + np.random.default_rng(0).normal(0, 0.1, len(data)))
    model, names = f"{BARE}; f + var(f) ~ age; y2 ~ age", ["f~age", "var(f)~age"]
    found, known = mnlfa.fit(model, data, auxiliary="months"), mnlfa.fit(model, data.assign(age=truth))
    np.testing.assert_allclose(*(each.parameters.loc[names, ["est", "se"]] for each in (found, known)), atol=0.002)


def test_compare_puts_both_fits_on_one_model_of_the_covariates(data, fit):
    held = mnlfa.compare(mnlfa.fit(f"{BARE}; f ~ 0*male + age; y2 ~ age", data), fit)
    without = mnlfa.compare(mnlfa.fit(f"{BARE}; f ~ age; y2 ~ age", data), fit)
    assert held.note == "" and "refitted" in without.note
    assert (without.df, without.chisq) == (1, pytest.approx(held.chisq, abs=0.01))
    assert held.chisq == pytest.approx(fit.wald("f~male").chisq, rel=0.1)
    bare = mnlfa.fit(BARE, data)
    assert mnlfa.compare(bare, fit).chisq == pytest.approx(2 * (fit.loglik - bare.loglik), abs=0.02)


def test_score_tests_agree_with_likelihood_ratios(data, fit):
    smaller = mnlfa.fit(f"{BARE}; f ~ male + age", data)
    ratio = mnlfa.compare(smaller, fit).chisq
    assert smaller.score_tests().loc["y2~age", "chisq"] == pytest.approx(ratio, rel=0.25)
    assert smaller.score_tests("y2 ~ age")["chisq"].iloc[0] == pytest.approx(ratio, rel=0.25)


def test_dif_search_and_invariance_keep_every_row(data):
    tests, found = mnlfa.dif(BARE, data, by="male,age"), mnlfa.search(BARE, data, by="male,age")
    assert (tests.n_obs, tests.flagged) == (500, ("y2",)) and "age is missing in" in str(tests)
    assert "y2 ~ age" in found.model and mnlfa.fit(found.model, data).n_obs == 500
    steps = mnlfa.invariance(BARE, data, by="age")
    assert {each.n_obs for each in steps.fits.values()} == {500} and steps.table.loc["scalar", "p"] < 0.001
    assert mnlfa.invariance(BARE, data, by="male").fits["strict"].n_obs == 500


def test_groups_keep_their_rows_and_inform_the_covariates(data):
    data = data.assign(g=np.where(data["z"] > 0, "high", "low"))
    by_group = mnlfa.fit(f"{BARE}; f ~ c(a, a)*age; var(f) ~ c(b, b)*age", data, group="g", std_lv=False,
                         equal="loadings intercepts residuals")  # fmt: skip
    by_dummy = mnlfa.fit(f"{BARE}; f + var(f) ~ g + age", data, std_lv=False)
    assert by_group.loglik == pytest.approx(by_dummy.loglik, abs=1e-3)


def test_a_saved_fit_says_and_scores_the_same(data, fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = mnlfa.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.scores(data), fit.scores())


def test_the_bootstrap_and_the_report_work(fit):
    drawn = fit.bootstrap(12, seed=1)
    assert drawn.n_failed == 0 and 0.4 < drawn.parameters.loc["f~age", "se"] / fit.parameters.loc["f~age", "se"] < 1.7
    page = fit.report()
    assert "modelled by normal regression" in page and "Some rows lack age" in page and "Not shown" not in page


def test_lbfgs_reaches_the_same_maximum(data, fit):
    other = mnlfa.fit(MODEL, data, optimizer="lbfgs")
    assert other.trustworthy and other.loglik == pytest.approx(fit.loglik, abs=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, data: fit.program,
        lambda fit, data: fit.overall_fit(),
        lambda fit, data: fit.dif_along("z"),
        lambda fit, data: mnlfa.dif(BARE, data, by="age", method="pi", anchors="y1,y3"),
    ],
)
def test_what_needs_complete_covariates_is_refused_by_name(data, fit, call):
    with pytest.raises(OptionError, match="cannot take `@missing_covariates model`"):
        call(fit, data)


@pytest.mark.parametrize(
    ("statements", "change", "message"),
    [
        ("f ~ age + male", lambda d: d.assign(male=d.z > 0, age=d.age.mask(d.z > 0)), "always missing where male is 1"),
        ("f ~ male", lambda d: d.assign(male=d.male.mask(d.male == 0)), "the same value wherever"),
        ("f ~ age", lambda d: d.assign(age=np.nan), "no value in any row"),
        ("f ~ age; @auxiliary z", lambda d: d.assign(age=(2 * d.z).mask(d.age.isna())), "determine age"),
        ("f ~ age; @auxiliary y1", lambda d: d, "cannot be auxiliary"),
        ("f ~ age; @auxiliary grad", lambda d: d, "grade"),
    ],
)
def test_covariates_that_cannot_be_modelled_are_explained(data, statements, change, message):
    with pytest.raises(MnlfaError, match=message):
        mnlfa.fit(f"{BARE}; {statements}", change(data))


def test_auxiliary_columns_need_the_option(data):
    with pytest.raises(OptionError, match="@missing_covariates model"):
        mnlfa.fit("f =~ y1..y4; f ~ age; @auxiliary grade", data)


def test_a_score_is_the_posterior_mean_over_a_missing_covariate(data):
    data = data.dropna(subset="male").assign(tall=lambda each: 1 * (each["z"] > 0))
    fit = mnlfa.fit("@std_lv; f =~ y1..y4; f + var(f) + y2 ~ male + tall", data)
    est, row = fit.parameters["est"], data.iloc[[0]]
    loadings, chances = est[[f"f=~{y}" for y in ITEMS]].to_numpy(), []
    tall = row["tall"].iloc[0]
    for male in (0, 1):
        mean, log_variance, shift = (est[f"{x}~male"] * male + est[f"{x}~tall"] * tall for x in ("f", "var(f)", "y2"))
        means = est[[f"{y}~1" for y in ITEMS]].to_numpy() + loadings * mean + [0, shift, 0, 0]
        covariance = np.outer(loadings, loadings) * np.exp(log_variance) + np.diag(est[[f"{y}~~{y}" for y in ITEMS]])
        prior = (data.loc[data["tall"] == tall, "male"] == male).mean()
        chances.append(prior * stats.multivariate_normal.pdf(row[ITEMS], means, covariance))
    found = fit.scores(pd.concat([row] * 3).assign(male=[0, 1, np.nan]))
    scores, errors = found["f"].to_numpy(), found["f_se"].to_numpy()
    assert scores[2] == pytest.approx(np.average(scores[:2], weights=chances))
    variance = np.average(errors[:2] ** 2 + (scores[:2] - scores[2]) ** 2, weights=chances)
    assert errors[2] == pytest.approx(np.sqrt(variance))
    assert found["note"].tolist() == ["", "", "missing male, averaged over"]
    drawn = fit.scores(row.assign(male=np.nan), "plausible", 1000, seed=1).filter(like="_pv").to_numpy()
    assert (drawn.mean(), drawn.std()) == pytest.approx((scores[2], errors[2]), abs=0.04)


def test_a_missing_age_is_predicted_from_the_other_covariates(data):
    fit = mnlfa.fit(f"{BARE}; f ~ z + age; y2 ~ age", data)
    random = mnlfa.fit("@std_lv; f =~ y1..y4; f ~ z + age; y2 ~ age; age ~ z", data)
    rows = data[data["age"].isna()].assign(y3=np.nan, y4=np.nan)
    found, exact = fit.scores(rows), random.scores(rows)
    assert np.abs(found["f"] - exact["f"]).mean() < 0.02 and np.abs(found["f_se"] - exact["f_se"]).mean() < 0.01
    pd.testing.assert_frame_equal(fit.scores(rows[:1]), found[:1], check_exact=True)


def test_an_item_that_is_a_covariate_is_averaged_over_by_its_own_model(data):
    data = data.assign(y4=data["y4"] + 0.2 * data["y1"] ** 2)
    fit = mnlfa.fit("@std_lv; f =~ y1..y4; y4 ~ y1^2", data)
    est, row, grid = fit.parameters["est"], data.iloc[[1]], np.linspace(-4, 4, 81)
    loadings = est[[f"f=~{y}" for y in ITEMS]].to_numpy()
    rows = pd.concat([row] * len(grid)).assign(y1=grid)
    errors = rows[ITEMS].assign(y4=rows["y4"] - est["y4~y1^2"] * grid**2) - est[[f"{y}~1" for y in ITEMS]].to_numpy()
    covariance = np.outer(loadings, loadings) + np.diag(est[[f"{y}~~{y}" for y in ITEMS]])
    expected = np.average(fit.scores(rows)["f"], weights=stats.multivariate_normal.pdf(errors, cov=covariance))
    assert fit.scores(row.assign(y1=np.nan))["f"].iloc[0] == pytest.approx(expected, abs=0.01)


def test_a_fixed_model_takes_a_covariates_distribution_from_the_rows(data, fit):
    scores = mnlfa.score(fit.scoring_model(), data)
    assert np.abs(scores["f"] - fit.scores()["f"]).max() < 0.2 and scores["f"].notna().all()


@pytest.fixture(scope="module")
def skipped(data):
    """y3 and y4 are a later wave, at which `later` was asked."""
    away = data["y1"] > 0.8
    later = (data["z"] + np.random.default_rng(0).normal(size=len(data))).mask(away)
    return data.assign(y3=data["y3"].mask(away), y4=data["y4"].mask(away), later=later)


def test_a_covariate_that_is_missing_only_with_its_items_costs_no_row(skipped):
    model, names = "f =~ y1..y4; f ~ z; y3 + loading(y4) + var(y4) ~ later", ["f~z", "y3~later", "var(y4)~later"]
    fit = mnlfa.fit(model, skipped)
    assert (fit.n_obs, fit.dropped) == (500, {}) and "bears on no response" in fit.summary()
    assert_same(fit, mnlfa.fit(model, skipped.fillna({"later": 3.0})), names)
    assert_same(fit, mnlfa.fit(model, skipped, missing_covariates="model"), names)
    tested = fit.score_tests().index
    assert "y4~later" in tested and "y1~later" not in tested
    assert fit.residuals("later").query("name == 'y1~1'")["n"].sum() == skipped["later"].notna().sum()


@pytest.mark.parametrize(
    ("model", "needed"),
    [
        ("f =~ y1 + y2; g =~ y3 + y4; g + var(g) + cor(f, g) ~ later", False),
        ("f =~ y1 + y2; g =~ y3 + y4; f ~ g; g ~ later", True),
        ("f =~ y1..y4; var(f) ~ later", True),
        ('f =~ y1 + "b"*y2 + "a"*y3 + y4; a :~ c + d*data(later); b :~ e*data(z)', False),
        ('f =~ y1 + "a"*y2 + y3 + y4; a :~ c + d*data(later)', True),
    ],
)
def test_a_covariate_is_needed_wherever_it_reaches_a_response(skipped, model, needed):
    rows = mnlfa.compile(mnlfa.lower(model, skipped), skipped).rows
    assert len(rows) == (skipped["later"].notna().sum() if needed else 500)


def test_compare_drops_the_rows_that_only_the_smaller_model_can_keep(skipped):
    small, large = "f =~ y1..y4; y3 ~ later", "f =~ y1..y4; y3 + y2 ~ later"
    found = mnlfa.compare(mnlfa.fit(small, skipped), mnlfa.fit(large, skipped))
    complete = skipped.dropna(subset="later")
    assert found.chisq == pytest.approx(mnlfa.compare(mnlfa.fit(small, complete), mnlfa.fit(large, complete)).chisq)
    assert "refitted without" in found.note
    with pytest.raises(DataError, match="different rows"):
        mnlfa.compare(mnlfa.fit("f =~ y1..y4", skipped), mnlfa.fit(large, skipped))


def test_random_effects_refuse_the_option_and_score_a_row_alone(data):
    model = "f =~ y1..y4; f ~ male + (1 | school)"
    data = data.assign(**{y: data[y] + np.sin(data["school"]) for y in ITEMS})
    with pytest.raises(MnlfaError, match="`@missing_covariates model` does not work with random effects"):
        mnlfa.fit(model, data, missing_covariates="model")
    fit = mnlfa.fit(model, data)
    assert fit.scores()["f"].notna().all()
    found = fit.scores(data.iloc[[0, 0, 0]].assign(male=[0, 1, np.nan], school=[1, 2, 1]))
    assert found["f"].iloc[:2].min() < found["f"].iloc[2] < found["f"].iloc[:2].max()
    assert found["note"].iloc[2] == "missing male, averaged over, so this row is scored alone"
