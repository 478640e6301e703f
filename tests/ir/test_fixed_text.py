"""A scoring model is the same model: its items and every person's parameter values are the original's."""

from pathlib import Path

import numpy as np
import pytest
import zoo

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.simulation import given_vector
from mnlfa_lang.compiler.implied import slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.report.fixed_text import fixed_text

DATA = zoo.arbitrary_data().assign(site=["b c", "a", "d#"] * 20, age=np.linspace(10, 20, 60))
DATA["my y"] = np.where(DATA["c6"] > 6, "often", "not at all")
TEXTS = {
    **zoo.NORMAL,
    **zoo.INTEGRATED,
    **zoo.PRODUCTS,
    **zoo.COPULAS,
    **zoo.DEEP,
    "terms": """@reference site "b c"; @levels `my y` "not at all" often
        f =~ c1 + c2 + `my y`; f ~ spline(age, 3) + site*scale(x); c2 + var(f) ~ center(age)^2 + log(age):site""",
    "groups with effects": "@group site; @equal loadings\nf =~ c1 + c2 + o1; @ordinal o1\nf + loading(c2) ~ x",
    "an item moderates": "f =~ c1 + c2 + c3; c4 ~ f + c5 + c5:x; c5 ~ x",
}
REFERENCES = sorted((Path(__file__).parents[1] / "references").glob("*/*.mnl"))


def by_person(model, vector, table):
    """Each slot's values, less those that are 0 for everyone; a covariance has no direction."""
    sample = make_sample(model, table)
    values = slot_values(Parameters(model), sample.covariates.take(np.arange(0, len(sample.rows), 7)), vector[:, None])
    names = {slot: sorted(slot.variables) if slot.kind == "covariance" else slot.variables for slot in values}
    return {
        (slot.kind, *names[slot], *slot.sources * (slot.kind == "extra")): v for slot, v in values.items() if v.any()
    }


def check_round_trip(model, data):
    table, parameters = load_table(data, model.options), Parameters(model)
    vector = np.sort(np.random.default_rng(0).uniform(0.05, 0.25, parameters.size))  # so that thresholds ascend
    # The data that it meets need not have every category or level.
    exported = mnlfa.lower(fixed_text(model, parameters.values(vector)), table.frame.dropna()[:1])
    assert exported.n_free == 0
    assert (set(exported.items), set(exported.factors)) == (set(model.items), set(model.factors))
    assert exported.options.link == model.options.link
    expected, found = (
        by_person(model, vector, table),
        by_person(exported, given_vector(Parameters(exported), {}), table),
    )
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-10, atol=1e-12, err_msg=str(key))


@pytest.mark.parametrize("name", TEXTS)
def test_every_kind_of_model(name):
    check_round_trip(mnlfa.lower(TEXTS[name], DATA), DATA)


@pytest.mark.parametrize("path", REFERENCES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_the_reference_models(path):
    check_round_trip(mnlfa.lower(path), None)


def test_a_scoring_model_that_does_not_relate_its_outcomes_leaves_nothing_free():
    model = mnlfa.lower("f =~ 1*x; x ~~ 1*x; x ~ 0*1; f ~~ 1*f; a + b ~ 0.5*f; a + b | 0*t1; @binary a b")
    assert model.n_free == 0
