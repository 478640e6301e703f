"""Studies with their own items, ids and gaps, in one table."""

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ y1..y5"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"study": np.repeat(["A", "B"], 300), "id": np.arange(600) % 300 // 2})
    frame["age"] = rng.normal(14, 2, 600)
    trait = rng.normal(0.5 * (frame["study"] == "B") + 0.2 * (frame["age"] - 14))
    frame[["y1", "y2", "y3", "y4", "y5"]] = trait[:, None] + rng.normal(0, 0.7, (600, 5))
    return frame.assign(y4=frame["y4"].where(frame["study"] == "A"), y5=frame["y5"].where(frame["study"] == "B"))


def test_a_group_borrows_the_parameters_of_an_item_that_it_never_got(data):
    fit = mnlfa.fit(MODEL, data, group="study")
    apart = [mnlfa.fit(f"f =~ y1..y3 + {own}", rows) for own, (_, rows) in zip(("y4", "y5"), data.groupby("study"))]
    assert fit.trustworthy and fit.loglik == pytest.approx(sum(each.loglik for each in apart), abs=1e-5)
    assert fit.n_parameters == sum(each.n_parameters for each in apart)
    assert fit.indices["df"] == sum(each.indices["df"] for each in apart)
    assert fit.parameters.loc["y5~~y5[A]", "est"] == fit.parameters.loc["y5~~y5[B]", "est"]
    tests = mnlfa.dif(MODEL, data, by="age", group="study", equal="loadings intercepts")
    assert tests.trustworthy and tests.items["p"].notna().all()


def test_a_covariance_of_an_item_that_a_group_never_got_binds_no_other_group(data):
    shared = np.random.default_rng(1).normal(0, 1.5, 600) * (data["study"] == "A")
    data = data.assign(y3=data["y3"] + shared, y4=data["y4"] + shared)
    texts, parts = ("f =~ y1..y4; y3 ~~ y4", "f =~ y1..y3 + y5"), (rows for _, rows in data.groupby("study"))
    fit = mnlfa.fit(f"{MODEL}; y3 ~~ y4", data, group="study")
    assert fit.loglik == pytest.approx(sum(each.loglik for each in map(mnlfa.fit, texts, parts)), abs=1e-5)


@pytest.mark.parametrize("by", [["age", "age^2"], ["age", "study", "age:study"]])
def test_powers_and_products_contain_a_covariate_however_the_model_centres_it(data, by):
    data = data.assign(y2=data["y2"] + 0.06 * (data["age"] - 14) ** 2, y4=data["y4"].fillna(data["y5"]))
    plain, centred = (mnlfa.dif(f"f =~ y1..y4; f ~ {each}", data, by=by) for each in ("age", "center(age)"))
    np.testing.assert_allclose(centred.items["chisq"], plain.items["chisq"], rtol=0.02, atol=0.02)


def test_an_item_whose_rows_are_all_left_out_is_not_called_empty(data):
    with pytest.raises(mnlfa.DataError, match="all 300 rows with a response to y5 are left out, for missing age"):
        mnlfa.fit(f"{MODEL}; f ~ age", data.assign(age=data["age"].where(data["study"] == "A")))


def test_one_row_is_drawn_for_each_person_whom_several_columns_name(data, tmp_path):
    fit = mnlfa.fit(f"{MODEL}\n@one_row_per study id", data)
    assert fit.n_obs == 300 and fit.dropped == {"another row drawn for that study:id": 300}
    fit.save(tmp_path / "fit.json")
    assert mnlfa.load(tmp_path / "fit.json").model == fit.model


def test_persons_whose_ids_start_again_are_noticed_before_their_rows_are_lost(data):
    items = ["y1", "y2", "y3", "y4", "y5"]
    data = data.assign(**data[items].add(np.random.default_rng(1).normal(0, 1.5, 300).repeat(2), axis=0))
    with pytest.warns(mnlfa.FitWarning, match="write `@one_row_per study id`"):
        mnlfa.fit(f"{MODEL}; f ~ study", data, one_row_per="id")
    assert not mnlfa.fit(f"{MODEL}; f ~ study\n@one_row_per study id", data).diagnoses
    assert not mnlfa.fit(f"{MODEL}; f ~ study", data.assign(id=np.arange(600) // 2), one_row_per="id").diagnoses


def test_results_for_a_file_line_up_with_what_pandas_reads(data, tmp_path):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    from_file, from_frame = (mnlfa.fit(MODEL, each, subset="age > 12") for each in (path, data))
    pd.testing.assert_frame_equal(from_file.scores(), from_frame.scores())
    assert mnlfa.simulate(from_file, path, seed=0).index.equals(data.index[data["age"] > 12])


def test_a_level_that_is_spelled_as_a_missing_value_is_refused(data):
    with pytest.raises(mnlfa.DataError, match="the level NA, which always counts as missing"):
        mnlfa.fit(f'{MODEL}; f ~ study; @levels study A B "NA"', data)


@pytest.mark.parametrize("term", ["center(age)", "scale(age)", "center(age, 14)"])
def test_dif_takes_a_covariate_as_the_model_centres_it(data, term):
    plain, centred = (mnlfa.dif(f"{MODEL}; f ~ {each}", data) for each in ("age", term))
    np.testing.assert_allclose(centred.items["chisq"], plain.items["chisq"], rtol=0.02, atol=0.02)
    assert len(centred.impact) == len(plain.impact) == 2
    means = [each.impact.iloc[0] for each in (plain, centred)]
    assert means[1]["lower"] / means[1]["est"] == pytest.approx(means[0]["lower"] / means[0]["est"], abs=0.01)


@pytest.mark.parametrize(("term", "by"), [("spline(age, 2)", None), ("log(age)", None), ("center(age)", "study*age")])
def test_dif_adds_no_impact_that_the_model_has_in_other_words(data, term, by):
    tests = mnlfa.dif(f"f =~ y1..y3; f ~ {term}", data, by=by)
    assert tests.trustworthy and "f~age" not in tests.impact.index


def three_groups(seed):
    rng = np.random.default_rng(seed)
    level = np.arange(1500) % 3
    items = rng.normal(0.3 * level)[:, None] + rng.normal(0, 0.6, (1500, 6)) + 0.3 * np.outer(level, np.arange(6) == 3)
    frame = pd.DataFrame(items, columns=[f"y{at}" for at in range(1, 7)])
    return frame.assign(study=np.array(["A", "B", "C"])[level], school=np.arange(1500) % 300)


@pytest.mark.parametrize("seed", range(3))
def test_dif_that_grows_from_level_to_level_keeps_its_size(seed):
    totals = mnlfa.dif("f =~ y1..y6", three_groups(seed), by="study").effects.query("kind == 'test'")["signed"]
    assert totals.iloc[2] - totals.iloc[0] == pytest.approx(0.6, abs=0.15)


def test_alignment_with_clusters_does_not_test_a_study_on_an_item_that_it_never_gave():
    data = three_groups(0)
    data["y6"] = data["y6"].where(data["study"] != "A")
    tests = [mnlfa.dif("f =~ y1..y6", data, by="study", anchors="alignment", cluster=each) for each in (None, "school")]
    assert [each.flagged for each in tests] == [("y4",)] * 2
    assert [each.items.loc["y6", "df"] for each in tests] == [2, 2]
