"""Bauer's (2017) claims and his model."""

import jax
import numpy as np
import pytest
from conftest import EXAMPLES

import mnlfa_lang as mnlfa

ONE_FACTOR = "f =~ x1 + x2 + x3 + x9\n"
BINARY = "@std_lv\nf =~ DS1 + DS2 + DS3 + DS8 + DS13 + DS15\n"
TABLE_4 = EXAMPLES / "bauer-table-4.mnl"


def test_a_multiple_groups_model_is_an_mnlfa(pupils):
    groups = mnlfa.fit(ONE_FACTOR, pupils, group="male", equal="loadings intercepts", partial="x3~1, f=~x2")
    moderated = mnlfa.fit(ONE_FACTOR + "f + var(f + x1..x3 + x9) + x3 + loading(x2) ~ male", pupils)
    assert (groups.n_parameters, groups.loglik) == (moderated.n_parameters, pytest.approx(moderated.loglik, abs=1e-7))
    for row in moderated.implied(male=[0, 1]).itertuples():
        expected = groups.parameters.loc[f"{row.name}[{row.male:g}]"]
        assert (row.est, row.se) == pytest.approx((expected["est"], np.nan_to_num(expected["se"])), abs=1e-4)


def test_a_multiple_groups_model_of_binary_items_is_an_mnlfa(adolescents):
    groups = mnlfa.fit(BINARY, adolescents, group="male", equal="loadings thresholds", partial="DS3|t1")
    moderated = mnlfa.fit(BINARY + "f + var(f) + DS3 ~ male", adolescents)
    assert (groups.n_parameters, groups.loglik) == (moderated.n_parameters, pytest.approx(moderated.loglik, abs=1e-5))


def test_a_mimic_model_is_an_mnlfa(pupils):
    """In the classical spelling the covariate is a random variable with paths, and adds its own likelihood."""
    classical = mnlfa.fit(ONE_FACTOR + "f + x3 ~ age; age ~~ age", pupils)
    moderated = mnlfa.fit(ONE_FACTOR + "f + x3 ~ age", pupils)
    of_age = -len(pupils) / 2 * (np.log(2 * np.pi * pupils["age"].var(ddof=0)) + 1)
    assert classical.loglik == pytest.approx(moderated.loglik + of_age, abs=1e-7)
    shared = moderated.parameters[["est", "se"]]
    np.testing.assert_allclose(classical.parameters.loc[shared.index, ["est", "se"]], shared, atol=1e-4)


def test_a_mimic_interaction_model_is_an_mnlfa(pupils):
    interaction = mnlfa.fit(ONE_FACTOR + "f + x3 ~ age; x3 ~ f:age", pupils)
    moderated = mnlfa.fit(ONE_FACTOR + "f + x3 + loading(x3) ~ age", pupils)
    formula = mnlfa.fit("f =~ x1 + x2 + L*x3 + x9; f + x3 ~ age; L :~ L0 + L1*data(age)", pupils)
    expected = moderated.parameters.loc["loading(f,x3)~age", ["est", "se"]].tolist()
    for fit, name in ((interaction, "loading(f,x3)~age"), (formula, "L1")):
        assert fit.loglik == pytest.approx(moderated.loglik, abs=1e-7)
        assert fit.parameters.loc[name, ["est", "se"]].tolist() == pytest.approx(expected, abs=1e-4)


def test_table_4_is_recovered_from_simulated_data(adolescents):
    truth = {row.name: row.value for row in mnlfa.lower(TABLE_4).parameters}
    data = mnlfa.simulate(TABLE_4, adolescents[["school", "male", "age"]], n=12_000, seed=2017)
    fit = mnlfa.fit(EXAMPLES / "delinquency.mnl", data)
    free = fit.parameters[fit.parameters["free"]]
    z = (free["est"] - [truth.get(name, 0.0) for name in free.index]) / free["se"]
    assert len(z) == 84
    assert z.abs().max() < 3.8
    assert 0.75 < z.std() < 1.3


@pytest.mark.parametrize("base", [ONE_FACTOR, BINARY], ids=["normal", "binary"])
@pytest.mark.cpu
def test_refitting_with_other_coefficients_free_compiles_nothing(base, pupils, adolescents, compilations):
    data, (first, second) = (pupils, ("x2", "x3")) if base == ONE_FACTOR else (adolescents, ("DS2", "DS3"))
    # With ages that all differ no fit can take the shared grid, which is a different program.
    data = data.assign(age=data["age"] + np.random.default_rng(0).uniform(-0.5, 0.5, len(data)))
    mnlfa.fit(base + f"f + {first} ~ male + age", data)
    compilations.clear()
    mnlfa.fit(base + f"f + var(f) ~ male*age; {second} + loading({second}) ~ age + age^2", data)
    mnlfa.fit(base + f"f ~ a*age; {first} ~ a*age; {second} ~ 0.1*male", data[7:])
    assert not compilations
    jax.jit(lambda x: x + 1)(1)
    assert compilations, "the listener hears nothing"
