"""What a categorical item adds to a sum score."""

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

TEXT = "f =~ u + v + w; f + u + v ~ male; @ordinal u v w"
WORDS = ["never", "rarely", "often", "always"]


@pytest.fixture
def ratings(pupils):
    """Nobody gives u a 1."""
    u, v, w = (pd.qcut(pupils[name], 3, labels=False) for name in ("x4", "x5", "x6"))
    return pd.DataFrame({"u": u.replace({1: 2, 2: 3}), "v": v, "w": w, "male": pupils["male"]})


def test_words_keep_their_positions_past_a_category_that_nobody_chose(ratings, tmp_path):
    in_words = ratings.assign(u=np.take(WORDS, ratings["u"]))
    numbers, words = mnlfa.fit(TEXT, ratings), mnlfa.fit(TEXT, in_words, levels={"u": WORDS})
    words.save(tmp_path / "fit.json")
    for fit in (words, mnlfa.load(tmp_path / "fit.json")):
        pd.testing.assert_frame_equal(fit.effect_sizes(), numbers.effect_sizes())
        pd.testing.assert_frame_equal(mnlfa.classify(fit, cut=4).fitted, mnlfa.classify(numbers, cut=4).fitted)
    assert list(mnlfa.simulate(words, seed=1)["u"].cat.categories) == WORDS


def test_descending_levels_count_as_reverse_keyed(ratings):
    plain, turned = mnlfa.fit(TEXT, ratings), mnlfa.fit(TEXT, ratings.assign(v=2 - ratings["v"]), levels="v 2 1 0")
    expected, found = (fit.effect_sizes().set_index("name").loc["all items", "signed":] for fit in (plain, turned))
    assert list(found) == pytest.approx(list(expected))
    with pytest.warns(mnlfa.FitWarning, match="negative for v"):
        mnlfa.classify(turned, select=0.3)
