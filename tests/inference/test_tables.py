import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = """f =~ x1 + x2 + x3; g =~ x4 + x5 + x6
f + var(f) + cor(f, g) + loading(x2) ~ age
x2 + var(x2) ~ school"""


@pytest.fixture
def fit(pupils):
    return mnlfa.fit(MODEL, pupils)


def by_hand(est, age):
    """For a pupil at Pasteur."""
    variance = est["f~~f"] * np.exp(est["var(f)~age"] * age)
    z = np.arctanh(est["f~~g"] / np.sqrt(est["f~~f"] * est["g~~g"])) + est["cor(f,g)~age"] * age
    return {
        "f~1": est["f~age"] * age,
        "f~~f": variance,
        "cor(f,g)": np.tanh(z),
        "f~~g": np.tanh(z) * np.sqrt(variance * est["g~~g"]),
        "f=~x2": est["f=~x2"] + est["loading(f,x2)~age"] * age,
        "x2~1": est["x2~1"] + est["x2~school[Pasteur]"],
        "x2~~x2": est["x2~~x2"] * np.exp(est["var(x2)~school[Pasteur]"]),
    }


def test_implied_values_and_errors(fit):
    table = fit.implied(age=[-1, 2])
    assert len(table.groupby(["age", "school"])) == 4
    found = table.query("age == 2 and school == 'Pasteur'").set_index("name")
    wanted = by_hand(fit.parameters.est, 2)
    assert found.est[list(wanted)].to_dict() == pytest.approx(wanted)
    names, slope = ["f=~x2", "loading(f,x2)~age"], np.array([1, 2])
    assert found.se["f=~x2"] ** 2 == pytest.approx(slope @ fit.covariance.loc[names, names] @ slope)


def test_standardized_values(fit):
    found = fit.standardized(pd.DataFrame({"age": [2], "school": ["Pasteur"]})).set_index("name").est
    own = by_hand(fit.parameters.est, 2)
    total = own["f=~x2"] ** 2 * own["f~~f"] + own["x2~~x2"]
    assert found["f=~x2"] == pytest.approx(own["f=~x2"] * np.sqrt(own["f~~f"] / total))
    assert found["x2~~x2"] == pytest.approx(own["x2~~x2"] / total)
    assert found["f~~g"] == pytest.approx(own["cor(f,g)"])


def test_a_binary_item_is_standardised_by_its_latent_response(adolescents):
    fit = mnlfa.fit("@std_lv\nf =~ DS1 + DS2 + DS3 + DS8 + DS13; f ~ male", adolescents)
    est, found = fit.parameters.est, fit.standardized(male=1).set_index("name").est
    sd = np.sqrt(est["f=~DS2"] ** 2 + np.pi**2 / 3)
    assert found[["f=~DS2", "DS2|t1"]].tolist() == pytest.approx([est["f=~DS2"] / sd, est["DS2|t1"] / sd])


def test_the_covariance_matrix_of_a_regression(pupils):
    fit = mnlfa.fit("x4 ~ age + male", pupils)
    design, variance = np.column_stack([np.ones(301), pupils.age, pupils.male]), fit.parameters.est["x4~~x4"]
    names = ["x4~1", "x4~age", "x4~male"]
    np.testing.assert_allclose(fit.covariance.loc[names, names], variance * np.linalg.inv(design.T @ design), rtol=1e-4)
    assert fit.covariance.loc["x4~~x4", "x4~~x4"] == pytest.approx(2 * variance**2 / 301, rel=1e-4)
    row = fit.estimates(level=0.9).loc["x4~age"]
    assert row.upper == pytest.approx(row.est + 1.644854 * row.se)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({}, "no value is given for age"),
        ({"agee": 1}, "Did you mean age"),
        ({"age": 1, "school": "Eton"}, "Eton"),
        ({"age": "old"}, "old"),
        ({"age": np.nan}, "missing"),
        ({"age": []}, "missing"),
        ([1, 2], "a mapping"),
    ],
)
def test_mistakes(fit, at, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        fit.implied(at)


def test_moderated_variances_have_no_overall_standardisation(fit):
    with pytest.raises(mnlfa.OptionError, match="depend on the covariates"):
        fit.standardized()
