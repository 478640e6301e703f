"""Real differences between people, in data with no DIF, are not reported as DIF."""

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MEASURED = "f =~ y1..y4; g =~ z1..z4"


@pytest.fixture(scope="module")
def data():
    """The groups differ in the factors' means, in the path between them and in an outcome."""
    rng, male = np.random.default_rng(2), np.arange(1000) % 2
    f = rng.normal(0.8 * male)
    g = np.where(male, 0.9, -0.1) * f + rng.normal(0, 0.7, 1000)
    items = {f"{name}{k}": rng.normal(0.7 * each, 0.7) for name, each in (("y", f), ("z", g)) for k in range(1, 5)}
    return pd.DataFrame(items).assign(male=male, out=rng.normal(0.6 * f + male, 0.7), x=male + rng.normal(0, 0.1, 1000))


def test_a_path_gives_the_tests_of_two_groups_covariances(data):
    found = mnlfa.dif(f"{MEASURED}; g ~ f", data, "male", "y1,y2,z1,z2")
    held = ["f=~y3", "y3~1", "f=~y4", "y4~1", "g=~z3", "z3~1", "g=~z4", "z4~1"]
    fits = (
        mnlfa.fit(MEASURED, data, group="male", equal="loadings intercepts", partial=free) for free in (held[:-2], held)
    )
    assert found.items.at["z4", "chisq"] == pytest.approx(mnlfa.compare(*fits).chisq, abs=5e-3)
    assert not found.flagged


@pytest.mark.parametrize("penalty", [None, "mcp"])
def test_a_search_moderates_outcomes_and_paths(data, penalty):
    found = mnlfa.search(f"{MEASURED}; g + out ~ f", data, "male", penalty=penalty, alpha=0.001)
    estimates = mnlfa.fit(found.model, data).parameters["est"]
    assert not found.dif
    assert [estimates["out~male"], estimates["g~f:male"]] == pytest.approx([1, 1], abs=0.25)


@pytest.mark.parametrize("by", ["male", "x"])
def test_invariance_leaves_outcomes_free(data, by):
    alone, beside = (mnlfa.invariance(f"f =~ y1..y4{more}", data, by).table for more in ("", "; out ~ f"))
    assert list(beside["df_diff"][1:]) == list(alone["df_diff"][1:])
    assert beside["p"].min() > 0.01


def test_invariance_of_a_second_order_model(pupils):
    first = "f =~ x1..x3; g =~ x4..x6; s =~ x7..x9"
    table = mnlfa.invariance(f"{first}; h =~ f + g + s", pupils, "school").table
    assert table["p"][1:].notna().all() and table.at["scalar", "df_diff"] == 6


@pytest.mark.parametrize("equal", [None, "loadings"])
def test_groups_that_no_item_links(data, equal):
    fit = mnlfa.fit("f =~ y1..y4", data, group="male", equal=equal)
    for use in (fit.effect_sizes, fit.score_shifts, lambda: mnlfa.classify(fit, select=0.25)):
        with pytest.raises(mnlfa.ModelError, match="no item links the groups on f"):
            use()


def test_stated_means_link_groups(data):
    fit = mnlfa.fit("f =~ y1..y4; f ~ c(0, 0.56)*1", data, group="male", equal="loadings")  # 0.8 x 0.7
    assert mnlfa.classify(fit, select=0.25).fitted["adverse_impact"].min() > 0.7


def test_product_indicators_refuse_paths(data):
    with pytest.raises(mnlfa.OptionError, match="measurement model only"):
        mnlfa.dif(f"{MEASURED}; g ~ f", data, "male", method="pi")
