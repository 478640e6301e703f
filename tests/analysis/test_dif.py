from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import ITEMS, MODEL, impact, likelihood_ratio, people, with_dif
from scipy import stats

import mnlfa_lang as mnlfa
from mnlfa_lang.inference.statistics import adjusted

TESTS = Path(__file__).parents[1]
TWO_GROUPS = TESTS.parent / "examples" / "two_groups.csv"
STUDIED, ANCHORS = ITEMS[:4], ITEMS[4:]
ERRORS = [{}, {"se": "robust"}, {"cluster": "school"}, {"weights": "w"}]


@pytest.fixture(scope="module")
def data():
    return people()


def close(value):
    return pytest.approx(value, rel=2e-3, abs=5e-3)


@pytest.mark.parametrize("column", ["lrt", "score", "wald", "pi"])
def test_against_lavaan(column):
    expected = pd.read_csv(TESTS / "references" / "dif" / "two_groups.csv", index_col="name")[column]
    how = {"method": "pi"} if column == "pi" else {"test": column}
    found = mnlfa.dif("trait =~ x1..x10", TWO_GROUPS, "focal", "x9,x10", std_lv=column != "pi", **how)
    assert found.items["chisq"].to_dict() == close(expected.to_dict())
    assert set(found.items["df"]) == {2}
    assert found.flagged == ("x2", "x4") or column != "pi"


@pytest.mark.parametrize("options", ERRORS, ids=str)
def test_each_statistic_is_that_of_explicit_fits(data, options):
    if "cluster" in options:  # every cluster then has the leverage that `compare` assumes
        pairs = data.sort_values("g", kind="stable").iloc[np.r_[:280, -280:0]]
        data = pairs.assign(school=np.arange(560) % 56)
        data["x"] -= data.groupby("school")["x"].transform("mean")
    base = impact("g + x")
    large, between, small = (
        mnlfa.fit(with_dif(base, "g + x", *free), data, **options)
        for free in ([STUDIED], [STUDIED, ITEMS[:3]], [ITEMS[:3]])
    )
    row = mnlfa.dif(MODEL, data, "g,x", ANCHORS, **options).items.loc["y4"]
    for prefix, pair in {"": (small, large), "uniform_": (small, between), "nonuniform_": (between, large)}.items():
        test = mnlfa.compare(*pair)
        assert list(row[[f"{prefix}chisq", f"{prefix}df", f"{prefix}p"]]) == close([test.chisq, test.df, test.p])

    row = mnlfa.dif(MODEL, data, "g,x", ANCHORS, "wald", **options).items.loc["y4"]
    intercepts, loadings = ["y4~g", "y4~x"], ["loading(y4)~g", "loading(y4)~x"]
    assert row["chisq"] == close(large.wald(intercepts + loadings).chisq)
    assert row["uniform_chisq"] == close(between.wald(intercepts).chisq)
    assert row["nonuniform_chisq"] == close(large.wald(loadings).chisq)

    row = mnlfa.dif(MODEL, data, "g", "others", "score", **options).items.loc["y2"]
    expected = mnlfa.fit(impact("g"), data, **options).score_tests("y2 ~ g")
    assert row["uniform_chisq"] == close(expected["chisq"].iloc[0])


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}], ids=str)
def test_binary_items(options):
    data, base, options = people(800, binary=True), impact("g", continuous=False), options | {"std_lv": True}
    small, large = (mnlfa.fit(with_dif(base, "g", names), data, **options) for names in ([], ["y2"]))
    lrt, wald, score = (
        mnlfa.dif(MODEL, data, "g", "others", test, **options).items.loc["y2"] for test in ("lrt", "wald", "score")
    )
    assert lrt["chisq"] == close(mnlfa.compare(small, large).chisq)
    assert wald["chisq"] == close(large.wald("y2~g", "loading(y2)~g").chisq)
    robust = mnlfa.fit(base, data, se="robust", **options)
    assert score["uniform_chisq"] == close(robust.score_tests("y2 ~ g")["chisq"].iloc[0])


def test_lms_moderates_no_variance(data):
    found = mnlfa.dif(MODEL, data, "g", ANCHORS, method="lms")
    assert found.items.at["y2", "chisq"] == close(likelihood_ratio(f"{MODEL}; f ~ g", data, "g", STUDIED, "y2").chisq)
    assert "var(" not in found.model


def test_lms_takes_a_factor_as_the_violator(data):
    noise = np.random.default_rng(0).normal(size=(3, len(data)))
    data = data.assign(**{f"v{at}": data["x"] + 0.5 * each for at, each in enumerate(noise)})[:300]
    model = "f =~ y1 + y3 + y4 + y5; v =~ v0..v2"
    found = mnlfa.dif(model, data, "v", "y1,y4,y5", method="lms", follow_ups=False)
    small, large = mnlfa.fit(model, data), mnlfa.fit(found.model, data)
    assert found.flagged == ("y3",)
    assert found.items.at["y3", "chisq"] == close(2 * (large.loglik - small.loglik))
    with pytest.raises(mnlfa.OptionError, match="method lms"):
        mnlfa.dif(model, data, "v")


def test_adjusted_p_values():
    p = np.random.default_rng(0).uniform(size=30) ** 3
    assert adjusted(p, "bh") == pytest.approx(stats.false_discovery_control(p))
    found = adjusted(np.array([0.04, np.nan, 0.01, 0.03, 0.6]), "holm")
    assert found == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_rank_anchors_have_the_least_evidence_against_all_the_others(data):
    others = mnlfa.dif(MODEL, data, "g,x", "others").items["chisq"]
    found = mnlfa.dif(MODEL, data, "g,x", "rank", adjust="holm")
    assert list(found.screening["chisq"]) == close(list(others))
    assert set(found.anchors) == set(others.nsmallest(2).index)
    assert found.flagged == ("y2", "y3")
    assert found.items["p_adjusted"].min() == pytest.approx(4 * found.items["p"].min())
    assert set(mnlfa.dif(MODEL, data, "g,x", anchor_share=0.5).anchors) == set(others.nsmallest(3).index)


def test_iterative_anchors_stop_at_no_evidence_or_at_half(data):
    found = mnlfa.dif(MODEL, data, "g,x", "iterative")
    assert found.anchors == ("y1", "y4", "y5", "y6")
    last = found.screening.query("step == 3").set_index("name")
    assert last.at["y4", "chisq"] == close(likelihood_ratio(impact("g + x"), data, "g + x", ITEMS[1:4], "y4").chisq)
    assert len(mnlfa.dif(MODEL, data, "g,x", "iterative", alpha=0.999).anchors) == 3


@pytest.mark.parametrize("std_lv", [False, True])
@pytest.mark.parametrize("test", ["lrt", "score", "wald"])
def test_a_covariates_units_do_not_matter(data, test, std_lv):
    by = "x" if test == "wald" else "x,x^2"  # a Wald test depends a little on where the factor's scale is set
    plain = mnlfa.dif(MODEL, data.assign(x=data["x"] - data["x"].mean()), by, ANCHORS, test, std_lv=True).items
    raw = mnlfa.dif(MODEL, data.assign(x=1980 + 10 * data["x"]), by, ANCHORS, test, std_lv=std_lv).items
    for column in ("chisq", "df", "d_macs"):
        assert list(raw[column]) == close(list(plain[column]))


def test_an_item_that_one_site_never_gave(data):
    data = data.assign(y4=data["y4"].where(data["site"] != "B"))
    found = mnlfa.dif(MODEL, data, "site", ANCHORS)
    assert list(found.items["df"]) == [4, 4, 4, 2]
    assert "y4" not in mnlfa.dif(MODEL, data, "site", "rank").anchors
    with pytest.raises(mnlfa.OptionError, match="do not link the scales"):
        mnlfa.dif(MODEL, data, "site", "y4")


def test_rows_without_a_covariate_are_counted(data):
    found = mnlfa.dif(MODEL, data.assign(x=data["x"][50:]), "x", ANCHORS)
    assert (found.n_obs, sum(found.dropped.values())) == (550, 50)
    assert list(found.items["chisq"]) == close(list(mnlfa.dif(MODEL, data[50:], "x", ANCHORS).items["chisq"]))


def test_declared_dif_is_tested_and_is_no_anchor(data):
    found = mnlfa.dif(f"{MODEL}; y4 ~ g", data, anchors="y5..y6")
    assert list(found.items["chisq"]) == close(list(mnlfa.dif(MODEL, data, "g", ANCHORS).items["chisq"]))
    with pytest.raises(mnlfa.OptionError, match="gives the anchor y4 DIF"):
        mnlfa.dif(f"{MODEL}; y4 ~ g", data, anchors="y4")


def test_the_model_is_identified_even_if_every_item_is_flagged(data):
    found = mnlfa.dif(MODEL, data, "g", "others", alpha=0.9999)
    assert list(found.flagged) == ITEMS
    assert mnlfa.fit(found.model, data).trustworthy


def test_labelled_dif_stays_and_is_no_anchor(data):
    model = f"{MODEL}; y2 ~ b*g"
    assert mnlfa.dif(model, data, "g").items.at["y2", "df"] == 1
    assert "y2" not in mnlfa.search(model, data, "g").anchors


def test_it_warns_of_anchors_that_differ_or_stand_alone(data):
    with pytest.warns(mnlfa.FitWarning, match="doubtful anchors"):
        mnlfa.dif(MODEL, data, "g,x", anchor_share=0.9)
    with pytest.warns(mnlfa.FitWarning, match="cannot tell which"):
        mnlfa.dif("f =~ y1 + y2", data, "g,x", "rank")


def test_separation():
    data = people(800, binary=True)
    one = data.assign(y4=data["y4"] * (data["site"] != "B"))
    lrt, wald = (mnlfa.dif(MODEL, one, "site", "rank", test, std_lv=True).items.loc["y4"] for test in ("lrt", "wald"))
    assert wald["chisq"] == close(lrt["chisq"])
    assert wald["flagged"]
    assert "likelihood-ratio" in wald["note"]
    assert "y4" in mnlfa.dif(MODEL, one, "site").flagged
    with pytest.warns(mnlfa.FitWarning) as caught:
        found = mnlfa.search(MODEL, one, "site", std_lv=True)
    assert "y4~site[B]" in found.dif
    assert "separation" in str(caught[-1].message)
    assert not found.trustworthy


def test_a_higher_order_factors_variance_is_impact(pupils):
    model = "a =~ x1..x3; b =~ x4..x6; c =~ x7..x9; g =~ a + b + c"
    assert "var(g)" in mnlfa.dif(model, pupils, "male", "x1,x2,x4,x5,x8,x9", follow_ups=False).model


def test_nothing_is_tested_on_a_fit_that_cannot_be_trusted(data):
    with pytest.warns(mnlfa.FitWarning, match="not converged"):
        found = mnlfa.dif(MODEL, data, "g", max_iterations=1)
    assert not found.trustworthy
    assert found.items.empty


@pytest.mark.cpu
def test_refits_compile_nothing(data, compilations):
    mnlfa.fit(with_dif(impact("g"), "g", ["y1"]), data, se="robust")
    mnlfa.dif(MODEL, data, "g", ANCHORS)
    compilations.clear()
    other = people(555, seed=2)
    mnlfa.dif(MODEL, other, "x,site", "iterative", cluster="school")
    mnlfa.search(MODEL, other, "g*x")
    mnlfa.search(MODEL, other, "g,x", penalty="mcp", steps=10)
    assert not compilations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": None}, "needs covariates"),
        ({"by": "sight"}, "not a column"),
        ({"by": "y1"}, "is a response"),
        ({"by": "one"}, "same in every row"),
        ({"by": 3}, "as text"),
        ({"by": "g; y1 ~ x"}, "not a term"),
        ({"anchors": "y9"}, "not an item"),
        ({"anchors": []}, "has no anchor"),
        ({"test": "lr"}, "lrt, score"),
        ({"alpha": 5}, "alpha cannot"),
        ({"group": "g"}, "model's group"),
        ({"by": "spline(x, 12)", "method": "pi"}, "over 70"),
    ],
)
def test_mistakes(data, arguments, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        mnlfa.dif(MODEL, data.assign(one=1), **{"by": "g"} | arguments)


@pytest.mark.parametrize(("declared", "by"), [("center(x)", "x"), ("scale(x)", None), ("x", "center(x)")])
def test_declared_dif_counts_however_it_is_written(data, declared, by):
    found = mnlfa.dif(f"{MODEL}; f + y3 ~ {declared}", data, by, ANCHORS).items
    expected = mnlfa.dif(MODEL, data, "x", ANCHORS).items
    assert list(found["df"]) == list(expected["df"])
    assert list(found["chisq"]) == close(list(expected["chisq"]))


def test_a_declared_spline_is_tested_whole(data):
    row = mnlfa.dif(f"{MODEL}; y3 ~ spline(x, 3)", data, "x", "others", method="lms").items.loc["y3"]
    large = mnlfa.fit(f"{MODEL}; f + loading(y3) ~ x; y3 ~ spline(x, 3)", data)
    test = mnlfa.compare(mnlfa.fit(f"{MODEL}; f ~ x", data), large)
    assert (row["chisq"], row["df"]) == (close(test.chisq), 4)


def test_a_general_factor_gets_anchors_of_its_own(data):
    rng = np.random.default_rng(0)
    shared = 0.8 * data[ITEMS[3:]].mean(axis=1) + rng.normal(size=len(data))
    more = data.assign(**{f"z{k}": shared + 0.7 * rng.normal(size=len(data)) for k in range(1, 5)})
    found = mnlfa.dif("f =~ y1..y6 + z1..z4; s =~ z1..z4; f ~~ 0*s", more, "g,x", "rank")
    assert sorted(name[0] for name in found.anchors) == list("yyzz")
    assert {"y2", "y3"} <= set(found.flagged)


@pytest.mark.parametrize("binary", [False, True])
def test_groups_that_share_an_intercept_share_its_effects(binary):
    data = people(1500, binary=binary).assign(h=np.arange(1500) % 2)  # y2 differs by g, and nothing by h
    options = {"group": "g", "equal": "loadings intercepts"}
    found = mnlfa.dif(MODEL, data, "h,x", ANCHORS, **options)
    assert found.flagged == ("y3",) and set(found.items["df"]) == {4}
    estimates = mnlfa.fit(found.model, data).parameters["est"]
    assert estimates["y3~x[0]"] == estimates["y3~x[1]"] != 0


def test_a_covariate_that_the_others_determine(data):
    with pytest.raises(mnlfa.DataError, match="abroad is determined by site"):
        mnlfa.dif(MODEL, data.assign(abroad=data["site"] == "C"), "site,abroad")
