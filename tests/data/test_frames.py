import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.ir.reading import read

Y = [0.5, 1.5, 2.0, 3.5]


def prepared(model, data, **options):
    tree, declared = read(model, options)
    lowered, table = bind(tree, data, declared)
    return lowered, make_sample(lowered, table)


@pytest.mark.parametrize(
    "column",
    [
        [0, 1, None, 1],
        [False, True, None, True],
        ["0", " 1.0", ".", "1"],
        ["FALSE", "TRUE", "NA", "TRUE"],
        [0, 1, -999, 1],
        pd.array([0, 1, None, 1], dtype="Int64"),
        pd.array([False, True, None, True], dtype="boolean"),
        pd.Categorical([0, 1, -999, 1]),
        pd.Categorical(["no", "yes", None, "yes"], ordered=True),
    ],
)
def test_ways_to_hold_a_binary_item(column):
    frame = pd.DataFrame({"u": column, "y": Y}, index=[7, 7, 2, 1])
    before = frame.copy()
    model, sample = prepared("f =~ u + y", frame, missing=[-999])
    assert model.items[0].family == "binary"
    np.testing.assert_array_equal(sample.responses, [[0, 1, np.nan, 1], Y])
    pd.testing.assert_frame_equal(frame, before)


def test_an_ordered_categorical_keeps_its_order():
    answers = pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "rare", "high"], ordered=True)
    model, sample = prepared("f =~ u", pd.DataFrame({"u": answers}))
    assert (model.items[0].family, model.items[0].unused) == ("ordinal", ("rare",))
    assert sample.responses.tolist() == [[0, 2, 1, 0]]


def test_rows_left_out_are_counted_and_leave_no_level():
    frame = pd.DataFrame({"y": [*Y, None, 1], "site": ["B", "C", "B", "C", "A", None]})
    model, sample = prepared("y ~ site", frame)
    assert model.covariates[0].levels == ("B", "C")
    assert (sample.n_given, sample.n_obs, sample.dropped) == (6, 4, {"missing site": 1, "no responses": 1})


def test_weights_sum_to_each_groups_size():
    frame = pd.DataFrame({"y": Y, "g": [10, 10, 9, 9], "w": [1, 3, 5, 5], "school": list("abab")})
    model, sample = prepared("y ~ 1; @group g; @weights w; @cluster school", frame)
    assert model.groups == ("9", "10")
    assert sample.weights.tolist() == [0.5, 1.5, 1, 1]
    assert sample.clusters.tolist() == [0, 1, 0, 1]


def test_long_cluster_numbers_stay_distinct():
    frame = pd.DataFrame({"y": Y, "school": 10**17 + np.array([1, 2, 1, 3])})
    assert prepared("y ~ 1; @cluster school", frame)[1].clusters.tolist() == [0, 1, 0, 2]


def test_listed_levels_may_mix_numbers_and_text():
    model, _ = prepared("y ~ x; @levels x 1 2 3+", pd.DataFrame({"y": Y, "x": ["1", "2", "3+", "1"]}))
    assert [term.name for term in model.terms] == ["x[2]", "x[3+]"]


@pytest.mark.parametrize(
    ("column", "model", "cause"),
    [
        (["1", "2", "3?", "4"], "y ~ x", "row 2 has the text '3\\?'"),
        (["10%", "20%", "35%", "10%"], "y ~ x", "not a plain number"),
        (["Rome", "rome", "Oslo", "Oslo"], "y ~ x", "both 'Rome' and 'rome'"),
        (["m", "M", "f", "f"], "y ~ x", "both 'm' and 'M'"),
        (["New York", "NewYork", "Oslo", "Oslo"], "y ~ 1; @group x", "both 'New York' and 'NewYork'"),
        (pd.Categorical(["Rome", "rome", "Oslo", "Oslo"]), "y ~ x", "both 'Rome' and 'rome'"),
        (["Rome", "rome", "Oslo", "Oslo"], "y ~ 1; @cluster x", "both 'Rome' and 'rome'"),
        ([1, 2, 3, -999], "y ~ x", "@missing -999"),
        ([1, 2, 3, -999], "y ~ x; @categorical x", "@missing -999"),
        ([1, 2, 3, -999], "y ~ 1; @cluster x", "@missing -999"),
        ([0, 1, 9, 1], "f =~ y + x", "@missing 9`"),
        ([1, 3, 5, 9], "f =~ y + x", "@missing 9`"),
        ([1, 3, 5, -1], "f =~ y + x; @ordinal x", "@missing -1`"),
        ([1, 2, 1, 9999], "y ~ 1; @weights x", "@missing 9999"),
        ([0, 1, 5, 999], "f =~ y + x; @poisson x", "@missing 999"),
        (pd.Categorical([1, 2, 5, 99], ordered=True), "f =~ y + x", "@missing 99"),
        ([1, 2, 5, 99], "f =~ y + x; @ordinal x", "@missing 99"),
        (["1", "2", "Inf", "3"], "f =~ y + x", "infinite in row 2"),
        ([1, 2, np.inf, 1], "y ~ 1; @weights x", "infinite in row 2"),
        ([1, 2, 3, 99], "f =~ y + x", "@missing 99"),
        ([1, 2, 3, np.inf], "y ~ x", "infinite in row 3"),
        ([1, 2, 0, 3], "y ~ log(x)", "no finite value in row 2"),
        ([1, 1, 1, 1], "f =~ y + x", "every response to x is 1"),
        ([None] * 4, "y ~ x", "no row of the data can be used"),
        ([1, -1, 1, 1], "y ~ 1; @weights x", "negative in row 1"),
        (pd.date_range("2020", periods=4), "y ~ x", "plain numbers"),
    ],
)
def test_refusals(column, model, cause):
    with pytest.raises(mnlfa.DataError, match=cause):
        prepared(model, pd.DataFrame({"y": Y, "x": column}))


@pytest.mark.parametrize(
    ("column", "model", "cause"),
    [
        ([f"P{k}" for k in range(40)], "y ~ x", "40 levels in 40 rows, so it names rows"),
        ([f"P{k % 37}" for k in range(40)], "y ~ x", "37 levels in 40 rows"),
        (range(40), "y ~ 1; @group x", "names rows"),
        (range(40), "y ~ x; @categorical x", "names rows"),
        ([-999, *range(0, 39_000, 1000)], "y ~ x", "@missing -999"),
        (["refused"] * 25 + [str(k) for k in range(15)], "y ~ x", "row 0 has the text 'refused'"),
    ],
)
def test_refusals_that_take_more_rows(column, model, cause):
    with pytest.raises(mnlfa.DataError, match=cause):
        prepared(model, pd.DataFrame({"y": np.linspace(0, 1, 40), "x": column}))


@pytest.mark.parametrize(
    ("column", "model", "levels"),
    [
        (["A+", "A-", "A", "A"], "y ~ x", ("A", "A+", "A-")),
        (["Bogot\u00e1", "Bogota\u0301", "New  York ", "New York"], "y ~ x", ("Bogot\u00e1", "New York")),
        (["a", "A", "a", "A"], "y ~ x; @levels x a A", ("a", "A")),
        ([1, 2, 3, 99], "y ~ x; @categorical x", ("1", "2", "3", "99")),
        ([1, 2, 3, 99], "y ~ x; @continuous x", ()),
        ([0, 2, 3, 9], "y ~ x", ()),
        ([-1, 0, 1, 2], "y ~ x", ()),
        (pd.Categorical([1, 2, 3, 1]), "y ~ x; @continuous x", ()),
    ],
)
def test_what_only_looks_like_a_slip(column, model, levels):
    assert prepared(model, pd.DataFrame({"y": Y, "x": column}))[0].covariates[0].levels == levels


def test_a_censoring_limit_is_no_missing_code():
    assert prepared("y ~ 1; @censored y upper=999", pd.DataFrame({"y": [1, 2, 3, 999]}))[1].n_obs == 4


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame(columns=["y", "id"]), "no rows"),
        (pd.DataFrame([[1, 1, 1], [2, 2, 2], [3, 3, 3]], columns=["y", "id", "id "]), "more than one column named id"),
    ],
)
def test_frames_that_cannot_be_used(frame, cause):
    with pytest.raises(mnlfa.DataError, match=cause):
        prepared("y ~ 1; @id id", frame)


def test_a_missing_code_in_single_precision():
    frame = pd.DataFrame({"y": np.float32([1, 2, 3, -99.9])})
    assert prepared("y ~ 1; @missing -99.9", frame)[1].n_obs == 3


def test_rows_dropped_are_counted_by_column():
    frame = pd.DataFrame({"y": [*Y, 1, 2], "a": [None, None, 1, 2, 3, 5], "b": [None, 1, None, 4, 2, 1]})
    assert prepared("y ~ a + b", frame)[1].dropped == {"missing a": 2, "missing b": 2}


def test_a_late_text_cell_in_a_long_column_is_named():
    x = [*np.linspace(0, 1, 6000).astype(str), "n.a."]
    with pytest.raises(mnlfa.DataError, match="row 6000 has the text"):
        prepared("y ~ x", pd.DataFrame({"y": np.linspace(0, 1, 6001), "x": x}))


def test_summary_statistics_become_rows_with_those_moments():
    covariance = pd.DataFrame([[2.0, 0.5], [0.5, 1.0]], index=["a", "b"], columns=["a", "b"])
    _, sample = prepared("a ~~ b", mnlfa.Moments(covariance, 50, {"b": 4, "a": 3}))
    assert sample.n_obs == 50
    np.testing.assert_allclose(sample.responses.mean(axis=1), [3, 4])
    np.testing.assert_allclose(np.cov(sample.responses, ddof=0), covariance * 49 / 50)


def test_a_fit_is_untouched_by_later_changes_to_the_frame(pupils):
    text, data = "f =~ x1 + x2 + x3; f ~ age", pupils.copy()
    fit, untouched = mnlfa.fit(text, data), mnlfa.fit(text, pupils)
    data.loc[:, "age"] = 12 * data["age"]
    data.index = data.index[::-1]
    pd.testing.assert_frame_equal(fit.scores(), untouched.scores())
    pd.testing.assert_frame_equal(fit.impact(), untouched.impact())


@pytest.mark.parametrize("use", [mnlfa.fit, mnlfa.compile])
def test_the_ir_checks_the_data_that_it_meets(pupils, use):
    text, coded = "f =~ x1 + x2 + x3", pupils.assign(x2=pupils["x2"].mask(pupils.index == 5, 99))
    with pytest.raises(mnlfa.DataError, match=r"x2 runs from .* is 99 in row 5"):
        use(mnlfa.lower(text, pupils), coded)
    with pytest.raises(mnlfa.DataError, match="the count x2 has the value"):
        use(mnlfa.lower(text, poisson="x2"), pupils)
    vouched = mnlfa.Model.from_json(mnlfa.lower(text, pupils, continuous="x2").to_json())
    assert mnlfa.compile(vouched, coded).rows.size == len(pupils)
