import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.special import expit, softmax

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.checks import overall
from mnlfa_lang.analysis.checks.cells import Cell
from mnlfa_lang.analysis.checks.predictors import Core
from mnlfa_lang.analysis.checks.regression import column_basis, left_out_multipliers
from mnlfa_lang.cli.main import main
from mnlfa_lang.engine.runtime.runner import computing

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
PEERS = json.loads((TESTS / "references" / "overall" / "tests.json").read_text())
MODERATED = "f =~ x1 + x2 + x3 + x9; f + var(f) ~ age + school; x3 ~ male"


@pytest.mark.parametrize(("name", "options"), [("graded", {}), ("groups", {"group": "female"})])
def test_without_covariates_it_is_mirts_c2(name, options):
    adults = pd.read_csv(EXAMPLES / "bfi.csv").dropna(subset=[f"N{at}" for at in range(1, 6)])
    found = mnlfa.fit("@ordinal N1..N5\nf =~ N1..N5", adults, std_lv=True, **options).overall_fit()
    assert not found.adjusted
    assert {key: found.indices[key] for key in PEERS[name]} == pytest.approx(PEERS[name], rel=1e-3)


def test_two_factors_of_binary_items_give_mirts_m2(adolescents):
    items = ["DS1", "DS2", "DS3", "DS8", "DS9", "FV1", "FV2", "FV3", "FV4", "FV5"]
    model = f"f =~ {' + '.join(items[:5])}; g =~ {' + '.join(items[5:])}"
    found = mnlfa.fit(model, adolescents.dropna(subset=items), std_lv=True).overall_fit()
    for key in ("chisq", "df", "srmsr"):
        assert found.indices[key] == pytest.approx(PEERS["two_factors"][key], rel=3e-3)


def test_partial_credit_items_give_the_c2_of_all_response_patterns():
    items = [f"N{at}" for at in range(1, 6)]
    adults = pd.read_csv(EXAMPLES / "bfi.csv").dropna(subset=items)
    fit = mnlfa.fit("@gpcm N1..N5\nf =~ N1..N5", adults, std_lv=True)
    names = [name for item in items for name in (f"f=~{item}", *(f"{item}|t{at}" for at in range(1, 6)))]
    estimates, nodes = fit.parameters.loc[names, "est"].to_numpy(), np.linspace(-7, 7, 57)
    patterns = np.array(list(itertools.product(range(6), repeat=5)))

    def moments(y):
        products = [one * other for one, other in itertools.combinations(y.T, 2)]
        return np.column_stack([*(y == category for category in range(1, 6)), *products]).astype(float)

    def chances(values):
        joint = softmax(-(nodes**2) / 2)
        for (slope, *steps), responses in zip(values.reshape(5, 6), patterns.T):
            logits = np.cumsum([0 * nodes, *(slope * nodes - step for step in steps)], axis=0)
            joint = joint * softmax(logits, axis=0)[responses]
        return joint.sum(axis=1)

    table = moments(patterns)
    moved = np.array([chances(estimates + step) - chances(estimates - step) for step in 1e-5 * np.eye(30)]) @ table
    rest = null_space(moved)
    residual = (moments(adults[items].to_numpy() - 1).mean(axis=0) - chances(estimates) @ table) @ rest
    covariance = np.cov(table @ rest, rowvar=False, aweights=chances(estimates), ddof=0)
    expected = len(adults) * residual @ np.linalg.solve(covariance, residual)
    assert fit.overall_fit().chisq == pytest.approx(expected, rel=1e-5)


def test_normal_items_give_brownes_residual_test(pupils):
    found = mnlfa.fit("f =~ x1..x3; g =~ x4..x6; h =~ x7..x9; x7 ~~ x8", pupils).overall_fit()
    assert {"chisq": found.chisq, "df": found.df} == pytest.approx(PEERS["normal"], rel=1e-5)
    worst = found.pairs.iloc[0]
    assert worst["observed"] == pytest.approx(pupils[worst["item"]].corr(pupils[worst["other"]]))
    assert found.pairs.loc["x7~~x8", "z"] == pytest.approx(0, abs=0.01)


def test_mixed_items_moments_and_their_covariance_are_those_of_a_large_simulation(pupils):
    data = pupils.assign(b=1 * (pupils["x2"] > 6), o=np.digitize(pupils["x3"], [1.5, 3]))
    fit = mnlfa.fit("@ordinal o\nf =~ x1 + b + o + x9 + x4; x9 ~~ x4", data, std_lv=True)
    drawn = mnlfa.simulate(fit, n=200_000, seed=1)[[item.name for item in fit.model.items]].to_numpy(float).T
    with computing():
        cell = Cell(Core(fit.record.fitted), np.arange(fit.n_obs), {})
        prior = cell.moments.expected(cell.core.prior(cell.sample.covariates.take([0]), fit.vector[:, None]))
    whitened = cell.on_axes(cell.moments.residuals(drawn, prior, None)) * np.sqrt(cell.n)
    assert np.abs(whitened.mean(axis=1)).max() < 0.01
    assert np.abs(np.cov(whitened) - np.eye(len(whitened))).max() < 0.03


def test_missing_responses_count_as_their_conditional_expectations(pupils):
    items = ["x1", "x2", "x3", "x9"]
    pupils.loc[0, ["x2", "x9"]] = np.nan
    fit = mnlfa.fit("f =~ x1 + x2 + x3 + x9; x1 ~~ x9", pupils, std_lv=True)
    est = fit.parameters["est"]
    loadings, means = (est[[form.format(name) for name in items]].to_numpy() for form in ("f=~{}", "{}~1"))
    covariance = np.outer(loadings, loadings) + np.diag([est[f"{name}~~{name}"] for name in items])
    covariance[[0, 3], [3, 0]] += est["x1~~x9"]
    slopes = np.linalg.solve(covariance[::2, ::2], covariance[::2]).T
    deviations = slopes @ (pupils.loc[0, items].to_numpy(float) - means)[::2]
    products = np.outer(deviations, deviations) - slopes @ covariance[::2]
    with computing():
        _, residuals, _ = next(Cell(Core(fit.record.fitted), np.arange(fit.n_obs), {}).residuals())
    assert residuals[:, 0] == pytest.approx([*deviations, *products[np.triu_indices(4)]], abs=1e-6)


def binary_items(rng, n, dif=0.0):
    x = rng.normal(size=n)
    factor = 0.4 * x + rng.normal(size=n)
    items = {
        f"y{at}": 1.0 * (rng.random(n) < expit(1.5 * factor + dif * x * (at == 3) + at / 3 - 1)) for at in range(1, 7)
    }
    return pd.DataFrame({"x": x, **items})


def test_responses_missing_at_random_are_no_misfit_and_omitted_dif_is():
    rng = np.random.default_rng(1)
    data = binary_items(rng, 6000)
    data.loc[(data["y1"] == 1) & (rng.random(len(data)) < 0.7), ["y2", "y3"]] = np.nan
    assert mnlfa.fit("f =~ y1..y6; f ~ x", data, std_lv=True).overall_fit().p > 0.05
    found = mnlfa.fit("f =~ y1..y6; f ~ x", binary_items(rng, 2000, dif=0.6), std_lv=True).overall_fit()
    assert found.p < 0.001
    assert (found.items.index[0], found.covariates.index[0]) == ("y3", "mean(y3)~x")


def test_it_holds_its_level_with_weights_and_clusters():
    rng, school, p = np.random.default_rng(2), np.arange(400) // 5, []
    for _ in range(60):
        noise = (0.6 * rng.normal(size=(80, 9))[school] + 0.8 * rng.normal(size=(400, 9))).T
        data = pd.DataFrame({f"y{at}": 0.3 * noise[0] + noise[1] + noise[at] for at in range(2, 9)})
        data = data.assign(x=noise[0], school=school, w=np.exp(0.5 * rng.normal(size=400)))
        p.append(mnlfa.fit("f =~ y2..y8; f ~ x", data, weights="w", cluster="school").overall_fit().p)
    assert np.mean(p) == pytest.approx(0.5, abs=0.1)
    assert np.mean(np.less(p, 0.05)) <= 0.1


def test_multipliers_give_the_sums_of_residuals_without_each_cluster():
    rng = np.random.default_rng(3)
    x, y, multipliers, clusters = (
        rng.normal(size=(40, 3)),
        rng.normal(size=40),
        rng.random(40),
        rng.integers(5, size=40),
    )
    basis = column_basis(x)
    found = np.bincount(clusters, left_out_multipliers(basis, multipliers, clusters) * (y - basis @ basis.T @ y))
    for cluster, total in enumerate(found):
        inside = clusters == cluster
        slopes = np.linalg.lstsq(x[~inside], y[~inside])[0]
        assert total == pytest.approx(multipliers[inside] @ (y - x @ slopes)[inside])


def test_order_units_scale_setting_and_reference_level_do_not_matter(pupils, monkeypatch):
    pupils.loc[::7, "x2"] = np.nan
    first = mnlfa.fit(MODERATED, pupils).overall_fit()
    changed = pupils.sample(frac=1, random_state=0).assign(
        x2=lambda d: 50 - 100 * d["x2"], age=lambda d: 1 - 2 * d["age"]
    )
    model = MODERATED.replace("x1 + x2 + x3 + x9", "x9 + x3 + x1 + x2")
    monkeypatch.setattr(overall, "KEPT", 0)
    second = mnlfa.fit(model, changed, std_lv=True, reference={"school": "Pasteur"}).overall_fit()
    assert second.indices == pytest.approx(first.indices, rel=1e-3, abs=1e-5)
    assert second.items["rms_z"].to_dict() == pytest.approx(first.items["rms_z"].to_dict(), rel=1e-3)


def test_pairs_that_nobody_was_given_are_left_out(pupils):
    pupils.loc[pupils["male"] == 1, "x1"] = pupils.loc[pupils["male"] == 0, "x2"] = np.nan
    found = mnlfa.fit("f =~ x3 + x1 + x2 + x7 + x9", pupils).overall_fit()
    assert (found.df, len(found.pairs), "x1~~x2" in found.pairs.index) == (4, 9, False)


def test_groups_count_as_a_covariate_where_their_moments_are_too_many(pupils, monkeypatch):
    fit = mnlfa.fit(
        "f =~ x1 + x2 + x3 + x7 + x8 + x9", pupils.assign(g=np.arange(301) % 4), group="g", equal="loadings intercepts"
    )
    assert fit.overall_fit().n_moments == 4 * 27
    monkeypatch.setattr(overall, "MAX_MOMENTS", 100)
    assert fit.overall_fit().n_moments == 27 + 3 * 18
    monkeypatch.setattr(overall, "MAX_MOMENTS", 50)
    with pytest.raises(mnlfa.ModelError, match="up to 50 moments"):
        fit.overall_fit()


def test_a_saturated_model_has_no_test(pupils):
    found = mnlfa.fit("f =~ x1..x3", pupils).overall_fit()
    assert (found.df, found.to_dict()["p"]) == (0, None)
    assert "no degrees of freedom" in str(found)


def test_what_it_cannot_test_is_refused_by_name(pupils):
    with pytest.raises(mnlfa.ModelError, match=r"items that are also covariates \(x1\)"):
        mnlfa.fit("x1 ~ age; x2 ~ x1^2", pupils).overall_fit()
    binary = pupils.assign(a=1 * (pupils["x1"] > 5), b=1 * (pupils["x2"] > 6))
    with pytest.raises(mnlfa.ModelError, match=r"residual covariances .* \(a~~b\)"):
        overall._check_supported(mnlfa.lower("@binary a b\na ~~ b", binary))  # a fit would compile for seconds
    scores = pupils[["x1", "x2", "x3", "x9"]]
    with pytest.raises(mnlfa.DataError, match="summary statistics"):
        mnlfa.fit("f =~ x1..x3 + x9", mnlfa.Moments(covariance=scores.cov(), n=301)).overall_fit()
    with pytest.warns(mnlfa.FitWarning), pytest.raises(mnlfa.ModelError, match="identified"):
        mnlfa.fit("f =~ x1 + x2", pupils, std_lv=True).overall_fit()


def test_the_report_has_it_and_a_saved_fits_report_says_why_not(pupils, tmp_path):
    fit = mnlfa.fit("f =~ x1..x3 + x9", pupils)
    assert f"Overall fit: chi-square {fit.overall_fit().chisq:.2f} on 2 df" in fit.report()
    fit.save(tmp_path / "fit.json")
    saved = mnlfa.load(tmp_path / "fit.json")
    assert "There is no overall test: this needs the data" in saved.report()
    for check in (saved.overall_fit, lambda: saved.dif_along("age")):
        with pytest.raises(mnlfa.DataError, match="a saved fit does not hold"):
            check()


def test_the_command_prints_it_as_json_and_as_csv(capsys):
    command = ["fit", str(EXAMPLES / "holzinger.mnl"), "--overall-fit", "--format"]
    assert main([*command, "json"]) == 0
    found = json.loads(capsys.readouterr().out)["overall_fit"]
    assert found["rmsea_lower"] < found["rmsea"] < found["rmsea_upper"]
    assert (found["pairs"][0]["name"], len(found["items"])) == ("x1~~x9", 9)
    assert main([*command, "csv"]) == 0
    assert capsys.readouterr().out.startswith("chisq,df,p,rmsea")
