import numpy as np
import pandas as pd
import pyreadstat
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.report.fixed_text import fixed_text

N = 60
CODES = pd.DataFrame(
    {
        "y": np.random.default_rng(0).normal(size=N),
        "site": np.resize([1, 2, 3], N),
        "male": np.resize([0, 0, 1, 1], N),
        "agree": np.resize([1, 2, 3, 4, 5], N),
        "pain": np.resize(range(11), N),
        "age": np.resize([*range(18, 90, 4), 99], N),
        "school": np.resize([1, 2, 3, 9], N),
        "region": np.resize([1, 2, 3, 4], N),
        "wave": np.resize([1, 2, 3], N),
    }
)
LABELS = {
    "site": {1: "Rome", 2: "New York", 3: "Oslo", 4: "Lima"},
    "male": {0: "girl", 1: "boy"},
    "agree": {1: "never", 2: "rarely", 3: "at times", 4: "often", 5: "always"},
    "pain": {0: "none", 10: "worst"},
    "age": {99: "Refused"},
    "school": {1: "primary", 2: "secondary", 3: "college", 9: "Don't know"},
    "region": {1: "north", 2: "east", 3: "south"},
    "wave": {1: "2", 2: "other", 3: "other"},
}


@pytest.fixture(scope="module", params=["sav", "dta"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / f"survey.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(CODES, path, variable_value_labels=LABELS)
    return path


def sample(model, data):
    return make_sample(model, load_table(data, model.options))


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        ("y ~ site", {"site[New York]": "site == 2", "site[Oslo]": "site == 3"}),
        ("y ~ site; @reference site Oslo", {"site[Rome]": "site == 1", "site[New York]": "site == 2"}),
        ("y ~ site; @reference site 3", {"site[Rome]": "site == 1", "site[New York]": "site == 2"}),
        ('y ~ site; @levels site "New York" 3 Rome', {"site[Oslo]": "site == 3", "site[Rome]": "site == 1"}),
        ("y ~ site[2] + site[Oslo]", {"site[New York]": "site == 2", "site[Oslo]": "site == 3"}),
        ("y ~ site; @missing Rome", {"site[Oslo]": "site == 3"}),
        ("y ~ site; @continuous site", {"site": "site"}),
        ("y ~ male + pain", {"male": "male", "pain": "pain"}),
        ("y ~ male; @reference male boy", {"male[girl]": "male == 0"}),
        ("y ~ age; @missing Refused", {"age": "age"}),
        ("y ~ age; @continuous age", {"age": "age"}),
        ("y ~ region[2] + region[4]; @categorical region", {"region[east]": "region == 2", "region[4]": "region == 4"}),
        ("y ~ wave; @reference wave 2", {"wave[2 (1)]": "wave == 1", "wave[other (3)]": "wave == 3"}),
    ],
)  # fmt: skip
def test_labelled_covariates(path, model, columns):
    model = mnlfa.lower(model, path)
    used = sample(model, path)
    assert [term.name for term in model.terms] == list(columns)
    expected = [CODES.eval(code).iloc[used.rows] for code in columns.values()]
    np.testing.assert_array_equal(used.covariates.design([term.expression for term in model.terms]), expected)


def test_a_missing_label_spares_the_same_code_in_other_columns(path):
    used = sample(mnlfa.lower("y + agree ~ site; @missing Rome", path), path)
    assert used.dropped == {"missing site": 20} and not np.isnan(used.responses).any()


def test_groups_are_named_by_label_in_the_order_of_their_codes(path):
    assert mnlfa.lower("y ~ 1; @group site", path).groups == ("Rome", "New York", "Oslo")
    assert mnlfa.lower("y ~ 1; @group male", path).groups == ("girl", "boy")


@pytest.mark.parametrize("more", ["", "@ordinal agree", "@levels agree 5 4 3 2 1", "@ordinal agree; pain ~ agree"])
def test_labelled_items_mean_what_their_codes_mean(path, more):
    labelled, plain = (mnlfa.lower(f"f =~ y + agree + male + pain; {more}", data) for data in (path, CODES))
    assert labelled == plain
    np.testing.assert_array_equal(sample(labelled, path).responses, sample(plain, CODES).responses)


def test_an_items_levels_can_be_given_by_label(path):
    model = mnlfa.lower('f =~ agree; @levels agree always often "at times" rarely never', path)
    assert sample(model, path).responses[0].tolist() == (5 - CODES.agree).tolist()


def test_a_model_made_from_codes_reads_a_labelled_file(path):
    model = mnlfa.lower("y ~ site + wave; @categorical site wave", CODES)
    np.testing.assert_equal(sample(model, path).covariates.values, sample(model, CODES).covariates.values)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ age", "age is 99, labelled 'Refused', in row 19\n(.|\n)*@missing \"Refused\""),
        ("f =~ y + school", "school is 9, labelled"),
        ("y ~ school; @continuous school", "school is 9, labelled"),
        ("y ~ region", "labels for most of its values, but not for 4"),
        ("y ~ center(site)", "@continuous site"),
        ("y ~ 0.4*site; @missing Rome", "fixed effect of it is unclear"),
        ("y ~ agree^2", "@continuous agree"),
        ("y ~ site; @reference site Olso", "Did you mean Oslo"),
        ("y ~ wave; @reference wave other", r"other \(2\)"),
    ],
)
def test_doubts(path, model, cause):
    with pytest.raises(mnlfa.MnlfaError, match=cause):
        mnlfa.lower(model, path)


def test_labelled_text(tmp_path):
    frame = pd.DataFrame({"y": CODES.y, "sex": ["M", "F"] * 30})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels={"sex": {"M": "men", "F": "women"}})
    assert mnlfa.lower("y ~ sex; @reference sex M", tmp_path / "a.sav").covariates[0].levels == ("men", "women")


def test_a_fit_to_labels_is_the_fit_to_codes_and_can_be_printed(path):
    fit = mnlfa.fit("f =~ y; f ~ site + male", path)
    plain = mnlfa.fit("f =~ y; f ~ site + male; @categorical site", CODES)
    assert fit.loglik == pytest.approx(plain.loglik)
    printed = mnlfa.lower(fixed_text(fit.model, fit.parameters.est), path)
    assert (printed.covariates, printed.n_free) == (fit.model.covariates, 0)


def test_simulated_data_keep_a_labelled_covariate_categorical(path):
    drawn = mnlfa.simulate("y ~ 100*site[Oslo]", path, n=200, seed=1)
    assert list(drawn.site.cat.categories) == ["Rome", "New York", "Oslo"]
    assert ((drawn.y > 50) == (drawn.site == "Oslo")).all()
