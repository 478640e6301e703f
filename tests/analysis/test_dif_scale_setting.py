"""However a model sets its scales, in one group or in several, the default `dif` says the same."""

import numpy as np
import pandas as pd
import pytest
from planted import ITEMS, MODEL

import mnlfa_lang as mnlfa

EFFECTS_CODED = "f =~ NA*y1 + a*y1 + b*y2 + c*y3 + d*y4 + e*y5 + k*y6; a + b + c + d + e + k == 6"


@pytest.fixture(scope="module")
def clean():
    """No item has DIF."""
    rng, site = np.random.default_rng(3), np.repeat(np.arange(6), 200)
    trait = site / 10 + rng.normal(size=1200)
    data = pd.DataFrame(trait[:, None] + rng.normal(size=(1200, 6)), columns=ITEMS)
    return data.assign(site=[f"s{k}" for k in site], g=np.arange(1200) % 2, age=rng.normal(size=1200))


@pytest.mark.parametrize("model", ["f =~ y1 + start(1)*y2 + y3..y6", EFFECTS_CODED])
def test_a_marker_that_has_to_stay_is_tested_as_any_item_is(clean, model):
    plain, other = (mnlfa.dif(each, clean, "site").items for each in (MODEL, model))
    assert list(other["df"]) == [10] * 6
    assert other["chisq"].to_numpy() == pytest.approx(plain["chisq"].to_numpy(), rel=0.1)


@pytest.mark.parametrize("equal", ["", "@equal loadings\n"])
@pytest.mark.parametrize("scale", ["", "@std_lv\n"])
def test_groups_impact_is_that_of_the_true_model(clean, scale, equal):
    model = f"@group g\n{scale}{equal}{MODEL}"
    tests, expected = mnlfa.dif(model, clean, "site"), mnlfa.fit(f"{model}; f + var(f) ~ site", clean).parameters
    assert not tests.flagged and tests.items["df"].nunique() == 1
    expected = expected.loc[tests.impact.index]
    assert ((tests.impact["est"] - expected["est"]) / expected["se"]).abs().max() < 0.5


def test_groups_that_share_a_marker_have_their_scale_at_a_far_terms_mean(clean):
    data, model = clean.assign(y1=clean["y1"] + 0.2 * clean["age"] * clean[ITEMS[1:]].mean(axis=1)), MODEL
    near, far = (
        mnlfa.dif(f"@group g\n@equal loadings intercepts\n{model}", data.assign(age=data["age"] + origin), "age").impact
        for origin in (-data["age"].mean(), 3)
    )
    assert far["se"].to_numpy() == pytest.approx(near["se"].to_numpy(), rel=0.02)


@pytest.mark.filterwarnings("ignore:.*(weak marker|far baseline)")
@pytest.mark.parametrize("scale", ["", "@std_lv\n"])
def test_unlinked_groups_with_a_far_covariate_are_fitted_as_if_apart(clean, scale):
    data, model = clean.assign(age=clean["age"] + 12), f"{scale}{MODEL}; f + var(f) + y1 + loading(y1) ~ age"
    together = mnlfa.fit(f"@group g\n{model}", data).parameters
    for group, rows in data.groupby("g"):
        apart = mnlfa.fit(model, rows).parameters
        found = together.loc[[f"{name}[{group}]" for name in apart.index], ["est", "se"]]
        assert found.to_numpy() == pytest.approx(apart[["est", "se"]].to_numpy(), rel=1e-3, abs=1e-5, nan_ok=True)
