"""Each step is one hypothesis, however the model is written. The expected models are written out by hand."""

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

PLAIN = "f =~ y1 + y2 + y3 + y4 + y5"
SCALES = {
    "variance": "f =~ NA*y1 + y2 + y3 + y4 + y5; f ~~ 4*f; f ~ 2*1",
    "marker intercept": "f =~ 2*y1 + y2 + y3 + y4 + y5; y1 ~ 0*1; f ~ 1",
    "effects coding": """f =~ NA*y1 + l1*y1 + l2*y2 + l3*y3 + l4*y4 + l5*y5; l1 + l2 + l3 + l4 + l5 == 5
        y1 ~ n1*1; y2 ~ n2*1; y3 ~ n3*1; y4 ~ n4*1; y5 ~ n5*1; f ~ 1; n1 + n2 + n3 + n4 + n5 == 0""",
    "labels": "f =~ y1 + a*y2 + c(b, b, b)*y3 + c(d, e, h)*y4 + y5; y2 ~ m*1; y3 ~~ v*y3; f ~~ p*f; gap := d - e",
    "formula": "f =~ y1 + L*y2 + y3 + y4 + y5; L :~ exp(k)",
    "by group": "f =~ NA*y1 + y2 + y3 + y4 + y5; f ~~ c(1, NA, NA)*f; f ~ c(0, NA, NA)*1",
}


@pytest.fixture(scope="module")
def data():
    rng, group = np.random.default_rng(1), np.arange(900) % 3
    trait = 0.4 * group + (1 + 0.2 * group) * rng.normal(size=900)
    items = trait[:, None] * [0.8, 0.7, 0.9, 0.6, 0.8] + 0.6 * rng.normal(size=(900, 5)) + 1
    return pd.DataFrame(items, columns=[f"y{k}" for k in range(1, 6)]).assign(g=np.array(list("ABC"))[group])


def steps(model, data, **options):
    result = mnlfa.invariance(model, data, **{"by": "g"} | options)
    assert result.table.p[1:].notna().all(), result.table.note.tolist()
    return result.table[["loglik", "n_parameters"]].to_numpy()


@pytest.mark.parametrize("spelling", SCALES)
@pytest.mark.parametrize("partial", [(), ["f=~y1"], ["y1~1", "y2~~y2"]], ids=str)
def test_the_way_that_the_scale_is_set(data, spelling, partial):
    expected = steps("@std_lv\nf =~ y5 + y4 + y3 + y2 + y1", data, partial=partial)
    assert steps(SCALES[spelling], data, partial=partial) == pytest.approx(expected, abs=1e-4)


def test_a_partial_marker_is_free_and_takes_its_intercept_along(data):
    result = mnlfa.invariance(PLAIN + "\n@partial f=~y1", data, by="g")
    assert result.table.df_diff.tolist()[1:] == [6, 6, 10] and result.exempt == ("f=~y1", "y1~1")
    options = {"group": "g", "equal": "loadings intercepts", "partial": "f=~y1 y1~1"}
    for model in (PLAIN, "f =~ y2 + y1 + y3..y5", "f =~ 1*y1 + y2..y5; y1 ~ 0*1; f ~ 1"):
        assert mnlfa.fit(model, data, **options).loglik == pytest.approx(result.fits["scalar"].loglik)


@pytest.mark.parametrize("spelling", ["variance", "marker intercept", "effects coding"])
@pytest.mark.parametrize(("item", "group"), [("y1", "A"), ("y1", "B"), ("y5", "A")])
def test_an_item_that_one_group_never_got(data, spelling, item, group):
    gaps = data.assign(**{item: data[item].mask(data.g == group)})
    found = steps(SCALES[spelling], gaps)
    assert np.diff(found[:, 1]).tolist() == [-7, -7, -9]
    alone = [
        mnlfa.fit("f =~ " + " + ".join(rows.columns[:-1]), rows).loglik
        for rows in (rows.dropna(axis=1) for _, rows in gaps.groupby("g"))
    ]
    assert found[0, 0] == pytest.approx(sum(alone))
    assert found[-1, 0] == pytest.approx(mnlfa.fit(PLAIN + "; f + var(f) ~ g", gaps).loglik)


@pytest.mark.parametrize("se", ["standard", "robust"])
def test_that_groups_chi_square_counts_only_its_own_items(data, se):
    gaps = data.assign(y2=data.y2.mask(data.g == "B"))
    table = mnlfa.invariance(PLAIN, gaps, by="g", se=se).table
    parts = [rows.dropna(axis=1) for _, rows in gaps.groupby("g")]
    alone = [mnlfa.fit("f =~ " + " + ".join(rows.columns[:-1]), rows).indices["chisq"] for rows in parts]
    assert (table.chisq["configural"], table.df["configural"]) == (pytest.approx(sum(alone)), 5 + 2 + 5)


def test_covariates_give_the_groups_tests_where_an_item_was_never_given(data):
    gaps = data.assign(y3=data.y3.mask(data.g == "A"))
    assert steps(PLAIN, gaps, by="g[B] + g[C]") == pytest.approx(steps(PLAIN, gaps), abs=1e-4)


@pytest.fixture(scope="module")
def waves():
    rng, group = np.random.default_rng(2), np.arange(700) % 2
    level, slope = 0.5 * group + (1 + 0.3 * group) * rng.normal(size=700), 0.2 + 0.3 * rng.normal(size=700)
    columns = {}
    for time in range(3):
        trait = level + time * slope + 0.5 * rng.normal(size=700)
        columns |= {
            f"{item}{time}": size * trait + 0.6 * rng.normal(size=700) for item, size in zip("abc", (1, 0.8, 1.2))
        }
    return pd.DataFrame(columns).assign(g=group)


def over_time(marker="1", scale="", count=3):
    lines = [f"f{t} =~ {marker}*a{t} + lb*b{t} + lc*c{t}" for t in range(count)]
    lines += [" + ".join(f"{item}{t}" for t in range(count)) + f" ~ i{item}*1" for item in "abc"]
    return "\n".join([*lines, scale])


GROWTH = "i =~ 1*f0 + 1*f1 + 1*f2; s =~ 0*f0 + 1*f1 + 2*f2; s ~ 1"


@pytest.mark.parametrize(
    ("structure", "scale", "count"),
    [("f1 ~ 1", "f0 ~~ 1*f0", 2), ("", "f0 ~~ 1*f0", 2), (GROWTH, "i ~~ 1*i", 3)],
    ids=["free means", "equal means", "growth"],
)
def test_ties_over_time_hold_within_each_group(waves, structure, scale, count):
    model = over_time("1", structure, count)
    found = steps(model, waves)
    assert found[0, 0] == pytest.approx(sum(mnlfa.fit(model, rows).loglik for _, rows in waves.groupby("g")))
    assert np.diff(found[:, 1]).tolist() == [-2, -2, -3 * count]
    assert steps(over_time("NA*la", f"{structure}\n{scale}", count), waves) == pytest.approx(found, abs=1e-4)


def test_ties_over_time_hold_at_every_value_of_a_covariate(waves):
    model = over_time("1", "f1 ~ 1", 2)
    assert steps(model, waves, by="I(g)") == pytest.approx(steps(model, waves), abs=1e-4)


def test_the_search_frees_an_item_at_every_time(waves):
    shifted = waves.assign(d0=waves.b0 + np.random.default_rng(3).normal(size=700) + waves.g)
    shifted["d1"] = shifted.b1 + np.random.default_rng(4).normal(size=700) + waves.g
    model = over_time("1", "f1 ~ 1; f0 =~ ld*d0; f1 =~ ld*d1; d0 + d1 ~ nd*1; b0 ~~ d0; b1 ~~ d1", 2)
    table = mnlfa.invariance(model, shifted, by="g", search=True, alpha=0.001).table
    assert sorted(table.freed["partial scalar"]) == ["d0~1", "d1~1"]


@pytest.mark.parametrize("analysis", [mnlfa.dif, mnlfa.search])
@pytest.mark.parametrize(
    ("model", "with_impact"),
    [
        (over_time("1", GROWTH), {"i", "s"}),
        (over_time("1", GROWTH + "; i ~ g"), {"i", "s"}),
        (over_time("1", "f1 + f2 ~ 1"), {"f0", "f1", "f2"}),
        ("f0 =~ a0 + b0 + c0; f1 =~ a1 + b1 + c1; f2 =~ a2 + b2 + c2; h =~ f0 + f1 + f2; h ~ g", {"h"}),
        ("f0 =~ a0 + b0 + c0; f1 =~ a1 + b1 + c1; f2 =~ a2 + b2 + c2; h =~ f0 + f1 + f2", {"f0", "f1", "f2"}),
    ],
    ids=["growth", "growth with impact", "free means", "second-order with impact", "second-order"],
)
def test_impact_goes_where_the_means_are_free(waves, analysis, model, with_impact):
    fit = mnlfa.fit(analysis(model, waves, by="g").model, waves)
    assert fit.trustworthy
    assert {factor for factor in fit.model.factors if f"{factor}~g" in fit.parameters.index} == with_impact
