"""DIF without known anchors: by averaging over them, and by alignment."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import ITEMS, MODEL, impact, people, with_dif

import mnlfa_lang as mnlfa

TESTS = Path(__file__).parents[1]
BFI = TESTS.parent / "examples" / "bfi.csv"


def sites(sizes, seed=1, binary=True):
    """y3 is easier in the second site alone, and y6 harder in the first. Site k's factor mean is k / 10."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    latent = 1.4 * (site / 10 + rng.normal(size=len(site)))[:, None] + rng.logistic(size=(len(site), 8))
    latent[:, 2] += 1.5 * (site == 1)
    latent[:, 5] -= 1.5 * (site == 0)
    answers = (latent > np.linspace(-1, 1.5, 8)).astype(int) if binary else latent
    return pd.DataFrame(answers, columns=[f"y{k}" for k in range(1, 9)]).assign(site=[f"s{k}" for k in site])


def uniform(n, seed):
    """y2's intercept depends on g, and y3's on x. Loading DIF would tell a fit more about impact than `dif` uses."""
    rng, data = np.random.default_rng(seed), people(n)
    trait = 0.4 * data["g"] + 0.3 * data["x"] + np.exp(0.15 * data["g"]) * rng.normal(size=n)
    data[ITEMS] = np.outer(trait, [1, 0.9, 1.1, 0.8, 1.2, 1]) + 0.8 * rng.normal(size=(n, 6))
    return data.assign(y2=data["y2"] + 0.7 * data["g"], y3=data["y3"] + 0.3 * data["x"])


def flagged_contrasts(tests):
    return set(tests.contrasts.query("flagged")[["name", "contrast"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("options", [{}, {"se": "robust"}, {"cluster": "school"}, {"weights": "w"}], ids=str)
@pytest.mark.parametrize("scale", [{}, {"std_lv": True}], ids=str)
def test_where_the_anchors_are_clear_it_agrees_with_a_fit_that_knows_them(options, scale):
    data, options = uniform(6000, seed=3), options | scale
    tests = mnlfa.dif(MODEL, data, "g,x", **options)
    assert tests.items["by"].to_dict() == dict.fromkeys(ITEMS, "") | {"y2": "g", "y3": "x"}
    assert tests.anchors == ("y1", "y4", "y5", "y6") and tests.rivals.empty
    known = mnlfa.fit(with_dif(with_dif(impact("g + x"), "g", ["y2"]), "x", ["y3"]), data, **options)
    assert mnlfa.fit(tests.model, data).loglik == pytest.approx(known.loglik)
    expected = known.parameters.loc[tests.impact.index]
    # The fit also reads a variance's effect from the items' curvature, which `dif` sets aside.
    assert ((tests.impact["est"] - expected["est"]).abs() < [0.1, 0.1, 1, 1] * expected["se"]).all()
    assert (tests.impact["se"] / expected["se"]).between(0.95, [1.05, 1.05, 1.2, 1.2]).all()
    chisq = tests.contrasts.set_index(["name", "contrast"])["chisq"]
    assert chisq["y2", "g"] == pytest.approx(known.wald("y2~g", "loading(y2)~g").chisq, rel=0.1)
    sizes, truth = (each.set_index(["name", "contrast"]) for each in (tests.effects, known.effect_sizes()))
    total = sizes.loc["all items", "g"]
    assert total["signed_lower"] < truth.loc[("all items", "g"), "signed"] < total["signed_upper"]
    assert sizes.loc[("y2", "g"), "d_macs"] == pytest.approx(truth.loc[("y2", "g"), "d_macs"], rel=0.05)


@pytest.mark.parametrize("options", [{}, {"se": "robust"}, {"cluster": "school"}], ids=str)
def test_against_named_anchors_the_impact_is_the_fits(options):
    data = people().assign(x=lambda frame: frame["x"] + 1)
    tests = mnlfa.dif(MODEL, data, "g,x", ITEMS[3:], follow_ups=False, **options)
    expected = mnlfa.fit(with_dif(impact("g + x"), "g + x", ITEMS[:3]), data, **options).parameters
    assert list(tests.impact.index) == ["f~g", "f~x", "var(f)~g", "var(f)~x"]
    assert list(tests.impact["est"]) == pytest.approx(list(expected["est"][tests.impact.index]), abs=2e-3)
    widening = tests.impact["se"] / expected["se"][tests.impact.index]
    assert widening.between(*((1.0, 1.2) if "cluster" in options else (0.99, 1.01))).all()


def test_rival_anchors_come_first():
    """Half the items favour one group by as much as the other half would favour the other."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1], 1000)
    items = np.tile(rng.normal(size=(1000, 1)) + 0.6 * rng.normal(size=(1000, 6)), (2, 1))
    items = np.vstack([items, items[:, ::-1]]) + np.outer(np.tile(group, 2), [0.3] * 3 + [-0.3] * 3)
    tests = mnlfa.dif(MODEL, pd.DataFrame(items, columns=ITEMS).assign(g=np.tile(group, 2)), "g")
    rivals = tests.rivals.set_index("anchors").sort_index()
    assert list(rivals.index) == ["y1 y2 y3", "y4 y5 y6"]
    assert list(rivals["est"]) == pytest.approx([0.3, -0.3], abs=0.03)
    assert list(rivals["probability"]) == pytest.approx([0.5, 0.5], abs=0.05)
    assert tests.impact.loc["f~g", "lower"] < -0.3 < 0.3 < tests.impact.loc["f~g", "upper"]
    assert str(tests).startswith("Rival sets of anchors") and "y4, y5, y6" in tests.verdict[0]
    assert list(tests.implied["est"]) == pytest.approx([0.3] * 3 + [-0.3] * 3, abs=0.03)
    assert len(tests.plot_anchors().axes) == 1


def test_an_items_implied_impact_is_that_with_it_as_the_anchor():
    data = people(3000, seed=4)
    implied = mnlfa.dif(MODEL, data, "g", std_lv=True).implied.set_index("anchor")
    for item in ("y1", "y5"):
        alone = mnlfa.dif(MODEL, data, "g", item, follow_ups=False, std_lv=True).impact.loc["f~g"]
        assert list(implied.loc[item, ["est", "se"]]) == pytest.approx(list(alone[["est", "se"]]), abs=0.004)


def test_a_curved_effect_on_the_factor_says_nothing_about_the_anchors():
    rng = np.random.default_rng(2)
    age = rng.normal(size=3000)
    trait = 0.3 * age - 0.25 * age**2 + rng.normal(size=3000)
    data = pd.DataFrame(trait[:, None] + rng.normal(size=(3000, 6)), columns=ITEMS).assign(age=age)
    tests = mnlfa.dif(MODEL, data, "age")
    assert not tests.flagged and tests.impact.loc["f~age", "est"] == pytest.approx(0.3, abs=0.06)


def test_coding_does_not_matter():
    data = people(1500)
    plain = mnlfa.dif(MODEL, data, "g*x")
    other = mnlfa.dif(
        "f =~ y6 + y5 + y4 + y3 + y2 + y1",
        data.assign(g=1 - data["g"], x=1990 - 12 * data["x"], y2=-50 * data["y2"]),
        "g*x",
    )
    assert other.items["chisq"].to_dict() == pytest.approx(plain.items["chisq"].to_dict(), rel=0.02, abs=0.1)
    assert other.items["by"].to_dict() == plain.items["by"].to_dict()


@pytest.mark.parametrize("anchors", ["auto", "alignment"])
def test_which_levels_differ_on_which_items(anchors):
    tests = mnlfa.dif("f =~ y1..y8", data := sites([500] * 6), "site", anchors, std_lv=True)
    assert flagged_contrasts(tests) == {("y3", "site[s1]"), ("y6", "site[s0]")}
    assert tests.contrasts.query("flagged")["intercept"].tolist() == pytest.approx([1.5, -1.5], abs=0.5)
    assert list(tests.levels["n"]) == [500] * 6
    assert ((tests.levels["est"] - (np.arange(6) - 2.5) / 10).abs() < 2.5 * tests.levels["se"]).all()
    assert mnlfa.fit(tests.model, data).trustworthy
    assert tests.plot_contrasts().axes and tests.plot_levels().axes
    assert json.loads(json.dumps(tests.to_dict(), allow_nan=False))["levels"][0]["name"] == "f~site[s0]"


@pytest.mark.parametrize("first", ["s0", "s5"])
@pytest.mark.parametrize("anchors", ["auto", "rank", "search"])
def test_weak_levels_are_named_together_and_cost_only_their_own_tests(anchors, first):
    data = sites([500, 500, 500, 100, 40, 4]).assign(school=lambda frame: frame.index // 10)
    data.loc[data["site"] == "s3", "school"] = -1
    data.loc[data["site"] == "s4", "y1":"y8"] = 0
    options = {"cluster": "school", "reference": {"site": first}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mnlfa.FitWarning)
        if anchors == "search":
            found = mnlfa.search("f =~ y1..y8", data, "site", **options)
        else:
            found = mnlfa.dif("f =~ y1..y8", data, "site", anchors, follow_ups=False, **options)
    (cause,) = [each.cause for each in found.diagnoses if each.kind == "weak levels"]
    assert all(part in cause for part in ("[s3] (one cluster)", "[s4] (everyone in it", "[s5] (4 rows)"))
    assert set(data.columns[:8]) - set(found.anchors) >= {"y3", "y6"}
    assert anchors == "search" or (found.trustworthy and found.flagged == ("y3", "y6"))
    if anchors == "auto":
        assert list(found.levels.dropna().index) == [f"f~site[s{k}]" for k in range(3)]


def test_alignment_against_sirt():
    expected = pd.read_csv(TESTS / "references" / "dif" / "alignment.csv")[1:]
    data = pd.read_csv(BFI).dropna(subset=["N1", "N2", "N3", "N4", "N5"])
    found = mnlfa.dif("f =~ N1..N5", data, "education", "alignment", categorical="education", std_lv=True).impact["est"]
    assert list(found[:4]) == pytest.approx(list(expected["mean"]), abs=1e-3)
    assert list(np.exp(found[4:] / 2)) == pytest.approx(list(expected["sd"]), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (MODEL, {"by": "x", "anchors": "alignment"}, "one categorical covariate"),
        (MODEL, {"by": "g,site", "anchors": "alignment"}, "one categorical covariate"),
        ("f =~ y1..y4; h =~ y4..y6", {"by": "g", "anchors": "alignment"}, "cross-loadings"),
        (MODEL, {"by": "g", "anchors": "auto", "test": "lrt"}, "Wald tests only"),
        (MODEL, {"by": "g", "anchors": "auto", "method": "pi"}, "product indicators"),
    ],
)
def test_refusals(model, arguments, cause):
    with pytest.raises(mnlfa.OptionError, match=cause):
        mnlfa.dif(model, people(), **arguments)


FAMILIES = {
    "ordinal": lambda y: np.digitize(y, [-0.7, 0.3, 1.2]),
    "gpcm": lambda y: np.digitize(y, [-0.3, 0.8]),
    "nominal": lambda y: np.digitize(y, [-0.3, 0.8]),
    "poisson": lambda y: np.random.default_rng(0).poisson(np.exp(0.5 * y.clip(-4, 4))),
    "censored": lambda y: y.clip(lower=-0.5),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_item_with_missing_answers(family):
    data = people(2000, seed=4)
    data[ITEMS] = FAMILIES[family](data[ITEMS])
    data[ITEMS] = data[ITEMS].astype(float).mask(np.random.default_rng(0).random((2000, 6)) < 0.1)
    bound = " lower=-0.5" * (family == "censored")
    tests = mnlfa.dif(f"@{family} y1..y6{bound}\n{MODEL}", data, "g", std_lv=True)
    assert tests.trustworthy and tests.items["p"].idxmin() == "y2" and "y2" in tests.flagged
    assert tests.impact.loc["f~g", "lower"] < 0.4 < tests.impact.loc["f~g", "upper"]


@pytest.mark.parametrize(
    "model",
    [
        "f =~ y1..y6; f ~ x",
        "f =~ y1..y6; y2 ~ g",
        "f =~ y1 + a*y2 + y3 + b*y4 + y5 + y6; a == b + 0.1",
        "f =~ 1*y1 + 0.9*y2 + 1.1*y3 + 0.8*y4 + 1.2*y5 + 1*y6; f ~~ 1*f",
        "@group site\n@equal loadings intercepts\nf =~ y1..y6",
        "f =~ y1..y4; h =~ y4..y6",
        "f =~ y1..y5; y6 ~ f",
    ],
)
def test_other_shapes_of_model(model):
    data = uniform(2000, seed=4)
    if "h =~" in model:
        data[["y4", "y5", "y6"]] += np.random.default_rng(0).normal(size=(2000, 1))
    tests = mnlfa.dif(model, data, "g,x")
    assert tests.trustworthy and {("y2", "g"), ("y3", "x")} == flagged_contrasts(tests)
    fitted = mnlfa.fit(tests.model, data).parameters.loc[tests.impact.index]
    assert ((tests.impact["est"] - fitted["est"]).abs() < 0.6 * fitted["se"]).all()


def test_an_item_that_a_study_never_gave_has_no_test_there():
    data = sites([500] * 4, binary=False)
    data.loc[data["site"] == "s2", "y1"] = np.nan
    tests = mnlfa.dif("f =~ y1..y8", data, "site")
    assert list(tests.items["df"]) == [4] + [6] * 7 and tests.flagged == ("y3", "y6")
    assert list(tests.contrasts.query("df == 0")["contrast"]) == ["site[s2]"]


def test_the_search_frees_what_dif_flags_and_no_more():
    data = sites([500] * 4)
    found = mnlfa.search("f =~ y1..y8", data, "site")
    assert set(found.dif) == {"y3~site[s1]", "y6~site[s0]"} and found.trustworthy


def test_the_report_leads_with_the_verdict():
    tests = mnlfa.dif(MODEL, data := uniform(2000, seed=4), "g,x")
    page = mnlfa.fit(tests.model, data).report(dif=tests)
    opening = page[page.index('class="verdict"') : page.index("<dl>")]
    assert all(
        words in opening for words in ("DIF: y2 by g; y3 by x", "SDs", "f~g = ", "choice of anchors", "fits closely")
    )
    unadjusted = mnlfa.fit(MODEL, data).report(dif=tests)
    assert "leaves out the DIF of y2, y3" in unadjusted and "model has no DIF" not in unadjusted


def test_an_anchor_that_the_model_asserts_is_taken_at_its_word():
    data = uniform(2000, seed=4)
    with pytest.warns(mnlfa.FitWarning, match="half or more"):
        tests = mnlfa.dif(f"{MODEL}; y2 ~ 0*g", data, "g")
    expected = mnlfa.fit(tests.model, data).parameters.loc["f~g"]
    assert "y2" not in tests.flagged and expected["est"] > 1
    assert tests.impact.loc["f~g", "est"] == pytest.approx(expected["est"], abs=0.5 * expected["se"])


@pytest.mark.parametrize("anchors", ["auto", "alignment"])
def test_the_impact_does_not_depend_on_codes_or_an_items_units(anchors):
    data = uniform(1000, seed=4)
    plain, other = (
        mnlfa.dif(MODEL, each, "g", anchors).impact[["est", "se"]].to_numpy()
        for each in (data, data.assign(g=data["g"] + 2019, y2=100 * data["y2"]))
    )
    assert other == pytest.approx(plain, abs=0.01)


def test_the_levels_means_and_the_verdict_depend_on_no_origin_or_reference():
    data = sites([400] * 3, binary=False).assign(age=lambda frame: np.arange(1200) % 40)
    plain = mnlfa.dif("f =~ y1..y8", data, "site*age")
    other = mnlfa.dif("f =~ y1..y8", data.assign(age=data["age"] + 50), "site*age", reference={"site": "s2"})
    means = [(each.levels["est"] / each.levels["est"].std()).to_dict() for each in (plain, other)]  # in any unit
    assert means[0] == pytest.approx(means[1], abs=0.01)
    sizes = [each.effects.set_index(["name", "contrast"])["d_macs"].to_dict() for each in (plain, other)]
    assert sizes[0] == pytest.approx(sizes[1], abs=0.01)


def test_alignment_of_many_small_levels():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(25), 40)
    trait = site / 25 + rng.normal(size=1000)
    data = pd.DataFrame(trait[:, None] + 0.7 * rng.normal(size=(1000, 6)), columns=ITEMS).assign(site=site)
    tests = mnlfa.dif(MODEL, data, "site", "alignment", categorical="site")
    assert not tests.flagged and (np.abs(tests.levels["est"] - (np.arange(25) - 12) / 25) < 0.6).all()


def test_a_level_that_loses_all_its_rows_and_an_item_that_is_constant_in_one():
    data = sites([300] * 4, binary=False).assign(g=np.arange(1200) % 2)
    data.loc[data["site"] == "s3", "g"] = np.nan
    data.loc[data["site"] == "s2", "y8"] = 1.0
    with pytest.warns(mnlfa.FitWarning, match=r"y8 has one value in site\[s2\]"):
        tests = mnlfa.dif("f =~ y1..y8", data, "site,g")
    assert tests.dropped == {"missing g": 300} and tests.flagged == ("y3", "y6", "y8")


@pytest.mark.parametrize("anchors", ["auto", "alignment"])
def test_groups_with_no_item_in_common_have_no_verdict(anchors):
    data = uniform(600, seed=1)
    data[ITEMS] = data[ITEMS].where(data["g"].to_numpy()[:, None] == [0, 0, 0, 1, 1, 1])
    with pytest.warns(mnlfa.FitWarning) as caught:
        tests = mnlfa.dif(MODEL, data, "g", anchors)
    assert "shares no item" in str(caught[0].message)
    assert not (tests.trustworthy or tests.verdict) and tests.impact["se"].isna().all()


def test_a_continuous_covariate_that_is_0_in_one_cluster_is_tested():
    data = uniform(1000, seed=4).assign(size=lambda frame: frame["school"] / 50)
    tests = mnlfa.dif(MODEL, data, "g,size", cluster="school")
    assert list(tests.items["df"]) == [4] * 6 and tests.impact["se"].notna().all()
