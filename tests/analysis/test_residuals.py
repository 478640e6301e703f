import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

TRUTH = "f =~ 1*y1 + 1*y2 + 1*y3 + 1*y4; f ~ 0.5*x\n"
MODEL = "f =~ y1 + y2 + y3 + y4; f ~ x"
PEOPLE = pd.DataFrame({"x": np.random.default_rng(0).uniform(-2, 2, 4000)})


def residuals(planted):
    return mnlfa.fit(MODEL, mnlfa.simulate(TRUTH + planted, PEOPLE, seed=1)).residuals("x")


@pytest.mark.parametrize("items", ["", "y1..y4 | 3*t1"], ids=["normal", "rare binary"])
def test_a_true_model_leaves_only_noise(items):
    z = residuals(items)["z"]
    assert len(z) == 8 * 14
    assert z.abs().max() < 3.7
    assert 0.7 < z.std() < 1.15


@pytest.mark.parametrize(("planted", "name"), [("y2 ~ 0.4*x^2", "y2~1"), ("var(y3) ~ 0.6*x", "y3~~y3")])
def test_a_planted_misfit_stands_out(planted, name):
    table = residuals(planted)
    worst = table.loc[table["z"].abs().idxmax()]
    assert (worst["name"], abs(worst["z"]) > 6) == (name, True)


def test_the_moments_are_the_datas_and_the_models(pupils):
    fit = mnlfa.fit("f =~ x1 + x2 + x3 + x9; f ~ school", pupils)
    table, own = (
        fit.residuals("school").set_index(["value", "name"]).loc["Pasteur"],
        pupils.query("school == 'Pasteur'"),
    )
    assert list(table.loc[["x2~1", "x1~~x3"], "observed"]) == pytest.approx([own.x2.mean(), own.x1.cov(own.x3)], 1e-5)
    est = fit.parameters["est"]
    implied = [est["x2~1"] + est["f=~x2"] * est["f~school[Pasteur]"], est["f=~x3"] * est["f~~f"]]
    assert list(table.loc[["x2~1", "x1~~x3"], "implied"]) == pytest.approx(implied, abs=0.03)


def test_an_item_that_moderates_gives_no_bins(pupils):
    """Simulated people would not stay in them."""
    fit = mnlfa.fit("x1 ~ age; x2 ~ x1 + x1:age", pupils)
    assert fit.residuals("age")["z"].abs().max() < 4
    with pytest.raises(mnlfa.OptionError, match="no residuals by x1"):
        fit.residuals("x1")
