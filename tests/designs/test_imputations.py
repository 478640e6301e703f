"""Pooling over imputations and plausible values, against mice, mitml and lavaan."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import main
from mnlfa_lang.errors import DataError, FitWarning, MnlfaError

TESTS = Path(__file__).parents[1]
FILE = TESTS.parent / "examples" / "imputed.csv"
POOLED = json.loads((TESTS / "references" / "imputations" / "pooled.json").read_text())
FACTOR = "f =~ y1..y5"
SMALL = f"{FACTOR}; f ~ female + age"
LARGE = f"{SMALL}; y4 + y5 ~ age"
ITEMS = [f"y{k}" for k in range(1, 6)]


@pytest.fixture
def long():
    return pd.read_csv(FILE)


@pytest.fixture
def tables(long):
    return [each.drop(columns=[".imp", ".id"]).reset_index(drop=True) for _, each in long.groupby(".imp")][1:]


@pytest.fixture(scope="module")
def small():
    return mnlfa.fit(SMALL, FILE, imputation=".imp")


@pytest.fixture(scope="module")
def large():
    return mnlfa.fit(LARGE, FILE, imputation=".imp")


def is_f_test(test, expected, rel=1e-3):
    assert (test.chisq / test.df, test.df) == (pytest.approx(expected["F"], rel=rel), expected["df1"])
    assert np.log(test.p) == pytest.approx(np.log(expected["p"]), rel=rel)
    assert f"F on {expected['df2']:.0f} df" in test.method


def test_estimates_agree_with_lavaan_and_mice(large):
    table = large.parameters.loc[POOLED["names"]]
    for column, rtol in (("est", 1e-4), ("se", 1e-4), ("df", 5e-3), ("fmi", 2e-3)):
        np.testing.assert_allclose(table[column], POOLED["rubin"][column], rtol=rtol)
    np.testing.assert_allclose(table["p"], 2 * stats.t.sf(abs(table["z"]), table["df"]))
    assert large.n_obs == 300 and len(large.imputations) == 5 and "in each of 5 imputations" in large.summary()


@pytest.mark.parametrize(("case", "df"), [("rubin", None), ("small_sample", 30)])
def test_pool_agrees_with_mice(case, df):
    table = mnlfa.pool(np.array(POOLED["each_est"]), POOLED["each_se"], df=df)
    for column, expected in POOLED[case].items():
        np.testing.assert_allclose(table[column], expected, rtol=1e-5)


def test_pool_takes_fits_tables_and_names(large):
    names = POOLED["names"]
    pooled = mnlfa.pool(large.imputations)
    pd.testing.assert_frame_equal(pooled.loc[names, "est":"p"], large.parameters.loc[names, "est":"p"], rtol=1e-5)
    by_name = mnlfa.pool([{"a": 1, "b": 5}, {"b": 5, "a": 3}], [pd.Series({"b": 2, "a": 1})] * 2)
    assert np.allclose(by_name[["est", "se"]], [[2, 2], [5, 2]]) and by_name.loc["b", "fmi"] == 0
    for arguments in (
        [[1.0], [1.0]],
        [[1, 2]],
        [[{"a": 1}, {"b": 1}], [1, 1]],
        [[1, 2], [1, -1]],
        [["x", "y"], [1, 1]],
    ):
        with pytest.raises(MnlfaError):
            mnlfa.pool(*arguments)


def test_tests_agree_with_mitml(small, large, tables):
    is_f_test(large.wald("y5~age"), POOLED["D1"]["one"])
    is_f_test(large.wald("y4~age", "y5~age"), POOLED["D1"]["two"])
    is_f_test(mnlfa.compare(*(mnlfa.fit(f"y5 ~ y1{more}", tables) for more in ("", " + age + y4"))), POOLED["D4"])
    score, expected = small.score_tests("y5 ~ age").loc["y5~age"], POOLED["D2"]
    assert score["chisq"] == pytest.approx(expected["F"], rel=1e-3)
    assert np.log(score["p"]) == pytest.approx(stats.f.logsf(expected["F"], 1, expected["v"]), rel=1e-3)


def test_the_chi_square_is_pooled_as_a_likelihood_ratio(small):
    mean, stacked, df = POOLED["chisq"].values()
    increase = 6 / 4 * (mean - stacked) / df
    chisq = stacked / (1 + increase)
    assert (small.indices["chisq"], small.indices["df"]) == (pytest.approx(chisq, rel=1e-4), df)
    assert small.indices["p"] == pytest.approx(stats.f.sf(chisq / df, df, 4 * df * (1 + 1 / increase) ** 2), rel=0.01)
    assert small.indices["rmsea"] == pytest.approx(np.sqrt((chisq - df) / (300 * df)), rel=1e-4)


def test_the_scale_and_the_covariates_origin_do_not_matter(small, large, tables):
    by_variance = (mnlfa.fit(model, tables[::-1], std_lv=True) for model in (SMALL, LARGE))
    assert mnlfa.compare(*by_variance).p == pytest.approx(mnlfa.compare(small, large).p, rel=1e-2)

    def implied(origin):
        fit = mnlfa.fit(f"{SMALL}; var(y4) ~ age", [each.assign(age=each["age"] + origin) for each in tables])
        return fit.implied(age=origin, female=0).set_index("name").loc["y4~~y4", ["est", "se"]].tolist()

    assert implied(100) == pytest.approx(implied(0), rel=1e-4)


def test_a_mean_that_is_no_estimate_is_not_trusted(tables):
    with pytest.warns(FitWarning) as warned:
        fit = mnlfa.fit(f"{SMALL}; var(f) ~ age", [each.assign(age=each["age"] + 300) for each in tables], std_lv=True)
    assert not fit.trustworthy and any("Rubin's rules do not hold" in str(each.message) for each in warned)


def test_factors_are_turned_the_same_way(tables):
    noise = np.random.default_rng(0).normal(size=(5, 300))
    fit = mnlfa.fit(FACTOR, [each.assign(y1=own) for each, own in zip(tables, noise)], std_lv=True)
    assert len({np.sign(each.parameters.loc["f=~y1", "est"]) for each in fit.imputations}) == 2
    assert abs(fit.parameters.loc["f=~y2", "est"]) > 0.8 and fit.parameters.loc["f=~y2", "fmi"] < 0.1


def layouts(long):
    original, filled = long[long[".imp"] == 0], long[long[".imp"] > 0]
    stata = long.rename(columns={".imp": "_mi_m", ".id": "_mi_id"})
    incomplete = original.loc[original.isna().any(axis=1), ".id"]
    labels = ["Original data", *"12345"]
    spss = long.drop(columns=[".imp", ".id"]).assign(Imputation_=pd.Categorical.from_codes(long[".imp"], labels))
    wide = original.assign(
        **{f"_{m}_{x}": each[x].to_numpy() for m, each in filled.groupby(".imp") for x in ("age", "y4")}
    )
    yield filled, {"imputation": ".imp"}
    yield pd.concat([original, filled.sample(frac=1, random_state=1)]), {"imputation": ".imp"}
    yield stata[(stata["_mi_m"] == 0) | stata["_mi_id"].isin(incomplete)], {"imputation": "_mi_m"}
    yield spss, {"imputation": "Imputation_"}
    yield wide, {"plausible_values": {"age": "_1_age.._5_age", "y4": [f"_{m}_y4" for m in range(1, 6)]}}
    yield [each.sample(frac=1, random_state=m) if m > 1 else each for m, each in filled.groupby(".imp")], {}


def test_every_layout_gives_the_same_fit_and_scores(long, large):
    for data, options in layouts(long):
        fit = mnlfa.fit(LARGE, data, **options)
        pd.testing.assert_frame_equal(fit.parameters, large.parameters, rtol=1e-4)
        np.testing.assert_allclose(fit.scores()[["f", "f_se"]], large.scores()[["f", "f_se"]], atol=1e-6)


def test_terms_are_learned_once_for_all_imputations(tables):
    fit = mnlfa.fit("y1 ~ center(age)", tables)
    centre = np.mean([each["age"].mean() for each in tables])
    expected = mnlfa.fit("y1 ~ age", [each.assign(age=each["age"] - centre) for each in tables])
    np.testing.assert_allclose(fit.parameters[["est", "se"]], expected.parameters[["est", "se"]], rtol=1e-4)


def test_plausible_values_combine_with_replicate_weights():
    data = pd.read_csv(TESTS.parent / "examples" / "survey.csv")
    data = data.rename(columns={name: f"PV{name[1]}MATH" for name in ITEMS})
    design = {"weights": "weight", "replicate_weights": "w1..w32 method=fay rho=0.5"}
    fit = mnlfa.fit("@plausible_values math PV1MATH..PV5MATH; math ~ female + age", data, **design)
    each = [mnlfa.fit("math ~ female + age", data.assign(math=data[f"PV{k}MATH"]), **design) for k in range(1, 6)]
    expected = mnlfa.pool(each)
    pd.testing.assert_frame_equal(fit.parameters[["est", "se", "df", "fmi"]], expected[["est", "se", "df", "fmi"]])
    assert fit.parameters["df"].max() < 30


def test_plausible_values_combine_with_modelled_covariates(long):
    data, model = long[long[".imp"] == 0], "@missing_covariates model; math ~ female"
    small, large = (mnlfa.fit(model + more, data, plausible_values="math y1..y3") for more in ("", " + age"))
    each = [mnlfa.fit(f"{model} + age", data.assign(math=data[name])) for name in ITEMS[:3]]
    pd.testing.assert_frame_equal(large.parameters[["est", "se"]], mnlfa.pool(each)[["est", "se"]])
    assert large.n_obs == 300 and mnlfa.compare(small, large).p < 0.05


def test_scores_are_pooled_by_rubins_rules(large, long, tables):
    each = [large.scores(table) for table in tables]
    est, se = (np.array([table[name] for table in each]) for name in ("f", "f_se"))
    scores = large.scores(id=".id")
    np.testing.assert_allclose(scores["f"], est.mean(axis=0))
    np.testing.assert_allclose(scores["f_se"] ** 2, (se**2).mean(axis=0) + 1.2 * est.var(axis=0, ddof=1))
    assert scores[".id"].tolist() == [*range(1, 301)] and scores.index.tolist() == [*range(300)]
    with pytest.raises(DataError, match="in one order"):
        large.scores([tables[0], tables[1].sample(frac=1, random_state=0)])

    apart = [table.assign(y4=table["y4"] + 4 * at) for at, table in enumerate(tables[:2])]
    draws = large.scores(apart, "plausible", draws=3, seed=1).filter(like="_pv")
    expected = [large.scores(apart[at])["f"].mean() for at in (0, 1, 0)]
    assert draws.mean().tolist() == pytest.approx(expected, abs=0.06) and expected[1] > expected[0] + 0.3
    assert large.scores(apart, "plausible").filter(like="_pv").shape == (300, 2)


def test_a_saved_fit_keeps_the_pooling(small, large, long, tmp_path):
    small.save(tmp_path / "small.json"), large.save(tmp_path / "large.json")
    one, other = mnlfa.load(tmp_path / "small.json"), mnlfa.load(tmp_path / "large.json")
    pd.testing.assert_frame_equal(other.parameters, large.parameters)
    assert other.summary() == large.summary() and other.wald("y4~age") == large.wald("y4~age")
    assert mnlfa.compare(one, other).p == pytest.approx(mnlfa.compare(small, large).p)
    np.testing.assert_allclose(other.scores(long)["f"], large.scores()["f"])
    with pytest.raises(DataError, match="differ in their imputations"):
        mnlfa.compare(small.imputations[0], other)


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}])
def test_imputations_that_are_all_alike_change_nothing(tables, options):
    data = tables[0].assign(school=np.arange(300) // 5)

    def results(data):
        fit, wider = (mnlfa.fit(model, data, **options) for model in (SMALL, f"{SMALL}; y2 + y3 ~ female"))
        found = [fit.parameters[["est", "se", "lower"]], pd.Series(fit.indices), fit.standardized()["se"]]
        found += [mnlfa.compare(fit, wider).p, wider.wald("y2~female", "y3~female").p, fit.scores()["f_se"]]
        found.append(mnlfa.invariance(FACTOR, data, by="female", **options).table[["chisq_diff", "p"]])
        for settings in ({}, {"anchors": "y1,y2", "test": "wald"} if options else {"anchors": "rank"}):
            tests = mnlfa.dif(FACTOR, data, by="female,age", **settings, **options)
            found += [tests.items[["p", "uniform_p", "d_macs"]], tests.contrasts[["intercept", "p"]]]
            found += [tests.impact[["est", "se", "lower", "upper"]], tests.effects["signed_upper"]]
        return found

    for pooled, alone in zip(results([data] * 2), results(data), strict=True):
        np.testing.assert_allclose(pooled, alone, rtol=5e-3, atol=1e-5)


def test_dif_is_pooled_as_the_fits_are(tables):
    impact = f"{FACTOR}; f ~ age; y3 + y5 + loading(y3) + loading(y5) ~ age"
    without, with_y4 = mnlfa.fit(impact, tables), mnlfa.fit(f"{impact}; y4 + loading(y4) ~ age", tables)
    tests = mnlfa.dif(FACTOR, tables, by="age", anchors="y1,y2", method="lms")
    expected = mnlfa.compare(without, with_y4)
    assert tests.items.loc["y4", ["chisq", "p"]].tolist() == pytest.approx([expected.chisq, expected.p], rel=5e-3)
    columns = ["est", "se", "lower", "upper"]
    assert tests.impact.loc["f~age", columns].tolist() == pytest.approx(
        with_y4.parameters.loc["f~age", columns].tolist(), rel=2e-3
    )
    cell, wald = tests.contrasts.set_index("name").loc["y4"], with_y4.wald("y4~age", "loading(y4)~age")
    assert [cell["chisq"], cell["p"]] == pytest.approx([wald.chisq, wald.p], rel=0.05)  # each has its own units

    default = mnlfa.dif(FACTOR, FILE, by="female,age", imputation=".imp")
    assert default.flagged == ("y5",) and default.n_obs == 300 and "5 imputations" in str(default)
    assert mnlfa.fit(default.model).n_obs == 300


def test_dif_over_time_takes_imputations_and_strata():
    data = pd.read_csv(TESTS.parent / "examples" / "democracy.csv").assign(region=np.arange(75) % 3)
    model, options = "early =~ y1..y4; late =~ y5..y8", {"over": ["early", "late"], "strata": "region"}
    columns = {"plausible_values": "y5 a1..a2"}
    pooled = mnlfa.dif(model, data.assign(a1=data["y5"], a2=data["y5"]), **options, **columns)
    np.testing.assert_allclose(pooled.items["p"], mnlfa.dif(model, data, **options).items["p"], rtol=1e-3)
    assert "@strata region" in pooled.model and "@plausible_values y5 a1..a2" in pooled.model


def test_invariance_is_pooled_as_the_fits_are(tables):
    steps = mnlfa.invariance(FACTOR, tables, by="female")
    metric, configural = (mnlfa.fit(FACTOR, tables, group="female", equal=each) for each in ("loadings", None))
    assert steps.table.loc["metric", "p"] == pytest.approx(mnlfa.compare(metric, configural).p, rel=1e-3)
    assert len(mnlfa.invariance(FACTOR, tables, by="age").fits["scalar"].imputations) == 5


def test_every_analysis_works_or_is_refused_by_name(large, tables):
    assert large.impact(age=1, female=0)["fmi"].min() > 0 and large.standardized()["fmi"].max() > 0.1
    assert len(large.effect_sizes()) and len(large.reliability()) and len(mnlfa.simulate(large, seed=1)) == 300
    assert mnlfa.classify(large, by="female", select=0.25).estimates["se"].max() > 0
    refused = {
        "overall_fit": large.overall_fit,
        "dif_along": lambda: large.dif_along("age"),
        "bootstrap": large.bootstrap,
        "residuals": large.residuals,
        "program": lambda: large.program,
        "compile": lambda: mnlfa.compile(large.model, FILE),
        "search": lambda: mnlfa.search(FACTOR, tables, by="age"),
        "partial invariance": lambda: mnlfa.invariance(FACTOR, tables, by="female", search=True),
        "product indicators": lambda: mnlfa.dif(FACTOR, tables, by="age", method="pi"),
    }
    for name, analysis in refused.items():
        with pytest.raises(DataError, match=f"{name}`? does not take multiple imputations"):
            analysis()


def test_the_commands_pool(tmp_path, capsys):
    (tmp_path / "model.mnl").write_text(f"@imputation .imp\n{LARGE}")
    arguments = [str(tmp_path / "model.mnl"), "--data", str(FILE)]
    assert main(["fit", *arguments, "--format", "json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["n_obs"], printed["n_imputations"]) == (300, 5) and 0 < printed["parameters"][1]["fmi"] < 1
    assert main(["score", *arguments]) == 0 and len(capsys.readouterr().out.splitlines()) == 301


def test_a_slip_in_the_layout_is_refused(long, tables):
    numbered = {"imputation": ".imp"}
    slips = [
        ("shows that the data are stacked", long, {}),
        ("imputation 1 lacks", long.assign(**{".imp": long[".imp"] + 1}), numbered),
        ("only one imputation", long[long[".imp"] < 2], numbered),
        ("no imputation", long[long[".imp"] == 0], numbered),
        ("imputation 5 has 299", long[:-1], numbered),
        ("imp is not a column", long, {"imputation": "imp"}),
        (".imp is missing in row 7", long.assign(**{".imp": long[".imp"].drop(7)}), numbered),
        ("how many rows can be used", [each.assign(w=1.0 * (each["age"] > 0)) for each in tables], {"weights": "w"}),
        (
            r"row 3 \(imputation 2\)",
            [tables[0], tables[1].assign(y2=tables[1]["y2"].mask(tables[1].index == 3, np.inf))],
            {},
        ),
        ("2 plausible values for 5", tables, {"plausible_values": "z y1 y2"}),
        ("no column y7", tables[0], {"plausible_values": "z y1..y7"}),
        ("just one number", tables[0], {"plausible_values": "z age..y2"}),
        ("pv1 is not a column", tables[0], {"plausible_values": "age pv1..pv5"}),
    ]
    for message, data, options in slips:
        with pytest.raises(MnlfaError, match=message):
            mnlfa.fit(SMALL, data, **options)
