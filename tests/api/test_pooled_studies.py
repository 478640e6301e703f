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


def test_an_item_whose_rows_are_all_left_out_is_not_called_empty(data):
    with pytest.raises(mnlfa.DataError, match="all 300 rows with a response to y5 are left out, for missing age"):
        mnlfa.fit(f"{MODEL}; f ~ age", data.assign(age=data["age"].where(data["study"] == "A")))


def test_one_row_is_drawn_for_each_person_whom_several_columns_name(data, tmp_path):
    fit = mnlfa.fit(f"{MODEL}\n@one_row_per study id", data)
    assert fit.n_obs == 300 and fit.dropped == {"another row drawn for that study:id": 300}
    fit.save(tmp_path / "fit.json")
    assert mnlfa.load(tmp_path / "fit.json").model == fit.model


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
