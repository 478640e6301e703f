import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom
from studies.response_scales import MODEL, any_study, is_refused, on_four_points, pooled

import mnlfa_lang as mnlfa
from mnlfa_lang.data.scales import _none_drawn

ITEMS = [f"y{at}" for at in range(1, 9)]
ONE_FACTOR = "@ordinal y1..y8\nf =~ y1..y8\n"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("text", "level"),
    [
        (MODEL, "study is B"),
        (MODEL + "; @reference study B; @levels y1..y8 1 2 3 4 5", "study is B"),
        (MODEL.replace("@ordinal", "@gpcm"), "study is B"),
        (ONE_FACTOR + "@group study; @equal loadings thresholds", "study is B"),
        (ONE_FACTOR + "@group study", "study is B"),
        (ONE_FACTOR + "y3 ~ later", "later is 1"),
    ],
)
def test_a_study_without_the_top_category_is_refused_until_vouched_for(rng, text, level):
    data = on_four_points(pooled(rng, 300), ["y3"]).assign(later=lambda frame: 1 * (frame["study"] == "B"))
    with pytest.raises(mnlfa.DataError, match=f"(?s)whose {level} answered 5 on y3,.*@same_scale y3"):
        mnlfa.lower(text, data)
    assert len(mnlfa.lower(text + "\n@same_scale y1..y3", data).items[2].categories) == 5
    assert mnlfa.lower(text, data, same_scale=["y3"]).options.same_scale == ("y3",)


@pytest.mark.parametrize(("recoding", "unused"), [({1: 2}, "1"), ({3: 2}, "3"), ({4: 3, 5: 3}, "4, 5")])
def test_other_categories_that_a_scale_lacks(rng, recoding, unused):
    data = pooled(rng, 300)
    data.loc[data["study"] == "B", "y2"] = data["y2"].replace(recoding)
    with pytest.raises(mnlfa.DataError, match=f"answered {unused} on y2,"):
        mnlfa.lower(MODEL, data)


@pytest.mark.parametrize("analysis", [mnlfa.dif, mnlfa.search, mnlfa.invariance])
def test_the_study_may_be_named_only_as_what_to_test(rng, analysis):
    with pytest.raises(mnlfa.DataError, match="another response scale"):
        analysis(ONE_FACTOR, on_four_points(pooled(rng, 300), ["y3"]), by="study")


def test_both_remedies_are_accepted(rng):
    data = on_four_points(pooled(rng, 300), ["y3"])
    assert not is_refused(data.assign(y3=data["y3"].clip(upper=4)))
    split = data.assign(y3=data["y3"].where(data["study"] == "A"), short=data["y3"].where(data["study"] == "B"))
    model = mnlfa.lower(MODEL + "; f =~ short; @ordinal short", split)
    assert [len(item.categories) for item in model.items if item.name in ("y3", "short")] == [5, 4]


def test_items_that_are_too_little_evidence_alone_count_together(rng):
    data = pooled(rng, 40)
    assert not is_refused(on_four_points(data.copy(), ["y1"]))
    assert is_refused(on_four_points(data, ITEMS))


@pytest.mark.parametrize(
    "study",
    [{"n": 12}, {"n": 2000, "mean": -4.5, "sd": 0.6}, {"n": 500, "shift": -7}, {"n": 200, "thresholds": (-2, 0, 2, 7)}],
    ids=["small", "low", "DIF", "rare"],
)
def test_a_category_that_is_empty_by_chance_passes(rng, study):
    samples = [pooled(rng, **study) for _ in range(5)]
    assert any((frame[frame["study"] == "B"][ITEMS].max() < frame[ITEMS].max()).any() for frame in samples)
    assert not any(map(is_refused, samples))


def test_no_study_on_the_same_scale_is_refused(rng):
    assert not any(is_refused(any_study(rng)) for _ in range(100))


def test_a_persons_repeated_rows_are_no_further_evidence(rng):
    data = on_four_points(pooled(rng, 12), ["y1"]).rename_axis("person").reset_index()
    repeated = pd.concat([data] * 40, ignore_index=True)
    assert is_refused(repeated)
    assert mnlfa.lower(MODEL, repeated, cluster="person").n_free == mnlfa.lower(MODEL, data).n_free


def test_the_exact_probability():
    assert _none_drawn(12, 30, 9) == pytest.approx(hypergeom.pmf(0, 12 + 30 + 9, 9, 12))
