"""Rows and values that are no person's responses."""

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ y1..y4"


def ratings(top=6, n=300):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(n, 1)) + rng.normal(size=(n, 4))
    return pd.DataFrame(1 + np.digitize(latent, np.linspace(-1.5, 1.5, top - 1)), columns=["y1", "y2", "y3", "y4"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("summary", ["sum", "count", "mean"])
def test_a_summary_row_without_a_known_label(tmp_path, summary, suffix):
    data = ratings()
    frame = pd.concat([data, data.agg([summary, "std"]).round(2)]).set_axis([*range(300), "", ""])
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path := tmp_path / f"data.{suffix}", index_label="id")
    with pytest.raises(mnlfa.DataError, match=f"row 301 .* holds the {summary}s"):
        mnlfa.lower(MODEL, path)


@pytest.mark.parametrize(("top", "code"), [(6, 9), (7, 9), (6, -1), (4, 8), (6, 55)])
def test_a_stray_value_beside_ratings(top, code):
    data = ratings(top)
    data.loc[5, "y2"] = code
    with pytest.raises(mnlfa.DataError, match=f"y2 runs from 1 to {top}, but is {code} in row 5"):
        mnlfa.lower(MODEL, data)
    assert mnlfa.lower(f"{MODEL}\n@continuous y2", data).n_free == 12


@pytest.mark.parametrize("top", [8, 9, 11])
def test_long_scales_have_no_stray_values(top):
    assert mnlfa.lower(MODEL, ratings(top)).n_free == 12


def test_a_scoring_model_refuses_a_missing_code():
    data = ratings()
    with pytest.raises(mnlfa.DataError, match="y1 is -999 in row 0"):
        mnlfa.score(mnlfa.fit(MODEL, data).scoring_model(), data[:1].assign(y1=-999))


def test_a_second_header_is_named(tmp_path):
    header, *rows = ratings().to_csv(index=False).splitlines()
    (path := tmp_path / "survey.csv").write_text("\n".join([header, "I worry,I fret,I brood,I panic", *rows]))
    with pytest.raises(mnlfa.DataError, match="further header"):
        mnlfa.lower(MODEL, path)


def test_levels_take_one_column_or_range():
    with pytest.raises(mnlfa.OptionError, match="y2 is a column, not a level of y1"):
        mnlfa.lower(f"{MODEL}\n@levels y1 y2 1 2 3 4 5 6", ratings())
    model = mnlfa.lower(MODEL, ratings(), levels={"y1..y4": range(1, 7)})
    assert {item.family for item in model.items} == {"ordinal"}
