import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnlfa_lang as mnlfa


@pytest.fixture
def fit(pupils):
    return mnlfa.fit("f =~ x1 + a*x2 + b*x3 + x9; f ~ male + age; gap := a - b", pupils)


def test_a_joint_test_is_the_quadratic_form(fit):
    names = ["f~male", "f~age"]
    est = fit.parameters.est[names]
    test = fit.wald("f ~ male", "f~age")
    assert (test.chisq, test.df) == (pytest.approx(est @ np.linalg.solve(fit.covariance.loc[names, names], est)), 2)


@pytest.mark.parametrize("hypothesis", ["gap", "a == b", '"f=~x2" == "f=~x3"', ["a == b", "gap == 0"]])
def test_spellings_of_one_hypothesis(fit, hypothesis):
    test = fit.wald(hypothesis)
    assert (test.chisq, test.df) == (pytest.approx(fit.parameters.z["gap"] ** 2), 1)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (["f~mael"], "Did you mean f~male"),
        (["f=~x1"], "no standard error"),
        (["a == 0", "a == 1"], "contradict"),
        (["a == zeta"], "no parameter zeta"),
        (["f~male == f~age"], "in quotes"),
        ([], "nothing to test"),
    ],
)
def test_mistakes(fit, hypotheses, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        fit.wald(hypotheses)


@pytest.mark.parametrize("levels", [["A", "B", "C [new]"], ["(0, 1]", "(1, 2]", "(2, 3]"], ["A", "B b", 'C "new"']])
def test_a_term_covers_levels_of_any_spelling(pupils, levels):
    plain = pupils.assign(band=[["A", "B", "C"][at % 3] for at in range(len(pupils))])
    odd = plain.assign(band=plain["band"].map(dict(zip("ABC", levels))))
    model = "f =~ x1 + x2 + x3; f + x2 ~ band"
    expected, fit = mnlfa.fit(model, plain).wald("x2~band"), mnlfa.fit(model, odd)
    assert (fit.wald("x2~band").chisq, fit.wald("x2~band").df) == (pytest.approx(expected.chisq), 2)
    assert mnlfa.fit(fit.scoring_model(), odd).loglik == pytest.approx(fit.loglik)
    assert mnlfa.fit("f =~ x4 + x5 + x6; x5 ~ age", odd, group="band").wald("x5~age").df == 3


def clustered(seed, n_clusters, n_sites):
    rng, cluster = np.random.default_rng(seed), np.arange(10 * n_clusters) % n_clusters
    y = rng.normal(size=len(cluster)) + 0.5 * rng.normal(size=n_clusters)[cluster]
    return pd.DataFrame({"y": y, "c": cluster, "site": [f"s{each % n_sites}" for each in cluster]})


def test_clustered_tests_of_many_effects_hold_their_level():
    """The plain chi-square rejects over a third of these."""
    tests = [mnlfa.fit("y ~ site", clustered(seed, 96, 12), cluster="c").wald("y~site") for seed in range(300)]
    assert np.mean([stats.chi2.sf(test.chisq, test.df) < 0.05 for test in tests]) > 0.25
    assert 0.025 <= np.mean([test.p < 0.05 for test in tests]) <= 0.08


def test_two_sites_of_equal_clusters_give_about_the_t_test_of_their_means(tmp_path):
    data = clustered(3, 16, 2).assign(y=lambda rows: rows.y + 0.5 * (rows.site == "s1"))
    fit, means = mnlfa.fit("y ~ site", data, cluster="c"), data.groupby(["site", "c"]).y.mean()
    assert fit.wald("y~site").p == pytest.approx(stats.ttest_ind(means["s0"], means["s1"]).pvalue, rel=0.3)
    fit.save(tmp_path / "fit.json")
    saved = mnlfa.load(tmp_path / "fit.json").wald("y~site")
    assert saved.p == pytest.approx(stats.f.sf(saved.chisq, 1, 15)) and "every cluster" in saved.note
