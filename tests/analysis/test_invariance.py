import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ y1 + y2 + y3 + y4 + y5\n"
TRUTH = "f =~ 1*y1 + .8*y2 + .9*y3 + 1.1*y4 + .7*y5; f + var(f) ~ .3*x\n"


def simulated(truth, values, n=2000):
    return mnlfa.simulate(truth, pd.DataFrame({"x": np.resize(values, n)}), seed=2)


def test_a_continuous_covariate():
    data = simulated(TRUTH + "y3 ~ .4*x", np.linspace(-2, 2, 9))
    result = mnlfa.invariance(MODEL, data, by="x")
    assert result.table.df_diff.tolist()[1:] == [4, 4, 5]
    assert (result.table.p < 0.001).to_dict() == {"configural": False, "metric": False, "scalar": True, "strict": False}
    by_hand = mnlfa.fit(MODEL + "f + var(f) + var(y1..y5) + y2..y5 ~ x", data)
    assert result.fits["metric"].loglik == pytest.approx(by_hand.loglik)
    assert "cfi" not in str(result).lower()


@pytest.mark.parametrize("values", [[0, 1], np.linspace(-1, 1, 9)], ids=["groups", "continuous"])
@pytest.mark.parametrize("item", ["y1", "y3"])
def test_the_search_finds_planted_dif(values, item):
    data = simulated(f"{TRUTH}{item} ~ .6*x; loading(y4) ~ .7*x", values)
    table = mnlfa.invariance(MODEL, data, by="x", search=True, alpha=0.01).table
    assert table.freed["partial metric"] == ["f=~y4"]
    assert table.freed["partial scalar"] == ["f=~y4", "y4~1", f"{item}~1"]
    assert table.against["strict"] == "partial scalar"
    assert (table.p[["partial metric", "partial scalar"]] > 0.01).all()


def test_ordinal_items():
    data = simulated(TRUTH + "y3 ~ .8*x", [0, 1])
    items = [f"y{number}" for number in range(1, 6)]
    data[items] = np.digitize(data[items], [-0.5, 0.8])
    table = mnlfa.invariance(MODEL, data, by="x", ordinal=items, search=True, alpha=0.01).table
    assert table.df_diff.dropna().to_dict() == {"metric": 4, "scalar": 9, "partial scalar": 7}
    assert table.freed["partial scalar"] == ["y3~1"]


def test_the_configural_model_is_not_given_the_models_ties(pupils):
    tied = mnlfa.invariance("f =~ x1 + x2 + x3", pupils, group="school", equal="loadings", partial="x3~1")
    assert tied.table.df_diff.tolist()[1:] == [2, 1, 3]
    assert "x3~1" in str(tied)


def test_the_search_leaves_two_invariant_items():
    data = simulated(TRUTH + "y2 ~ .6*x; y3 ~ -.6*x", [0, 1])
    table = mnlfa.invariance("f =~ y1 + y2 + y3", data, by="x", search=True, alpha=0.01).table
    assert len(table.freed["partial scalar"]) == 1
    assert "still rejected" in table.note["partial scalar"]


def test_an_item_with_dif_is_no_anchor():
    result = mnlfa.invariance(MODEL + "y4 ~ x", simulated(TRUTH + "y4 ~ .5*x", np.linspace(-2, 2, 9)), by="x")
    assert (result.anchors, result.exempt) == (("y1",), ("y4~x",))  # y4 has the largest loading, and y1 the next
    assert result.table.df_diff.tolist()[1:] == [4, 3, 5]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("f =~ x1 + x2 + x3", {}, "needs groups or covariates"),
        ("f =~ x1 + x2 + x3", {"by": "scool"}, "Did you mean school"),
        ("f =~ x1 + x2 + x3", {"by": "age", "alpha": 5}, "alpha"),
        ("f =~ x1 + x2 + x3", {"by": 3}, "as text"),
        ("x1 ~ age", {"by": "school"}, "needs a factor"),
    ],
)
def test_mistakes(pupils, model, arguments, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        mnlfa.invariance(model, pupils, **arguments)
