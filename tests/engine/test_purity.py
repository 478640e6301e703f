import numpy as np
import pytest
import zoo

from mnlfa_lang.engine.quadrature import accuracy
from mnlfa_lang.engine.runtime.runner import computing

DATA = zoo.arbitrary_data(240).assign(group=lambda frame: 1.0 * (frame["x"] > 0))
MODELS = {
    "shared grid": "f =~ b1 + b2 + b3 + b4; f + var(f) + b2 ~ group",
    "own nodes": "f =~ b1 + b2 + b3 + b4; f + var(f) + b2 ~ x",
    "closed form": "f =~ c1 + c2 + c3; f + var(f) ~ x",
}


def everything(likelihood, vector):
    basis = np.eye(len(vector))
    points = [likelihood.evaluate(vector, basis, curvature) for curvature in ("none", "outer", "observed")]
    scores = [block for _, _, block in likelihood.person_scores(vector, basis, likelihood.persons)]
    return np.concatenate([likelihood.loglik(vector), likelihood.by_row(vector), *sum(points, ()), *scores], axis=None)


@pytest.mark.parametrize("name", MODELS)
def test_one_vector_gives_the_same_digits_whatever_came_before(name):
    with computing():
        likelihood, vector = zoo.problem(MODELS[name], DATA)
        plan, first = likelihood.plan, everything(likelihood, vector)
        assert np.isfinite(first).all()
        steep = vector + 7 * np.char.startswith(likelihood.parameters.names, "f=~")  # it needs a finer grid
        some = likelihood.on(likelihood.persons.take(slice(50)))
        for other, at in [(likelihood, steep), (some, vector), (likelihood.with_plan(shared=None), vector)]:
            everything(other, at)
            accuracy.refine(other, vector)
            np.testing.assert_array_equal(everything(likelihood, vector), first)
        assert likelihood.plan == plan


def test_a_basis_that_is_changed_in_place_is_read_again():
    with computing():
        likelihood, vector = zoo.problem(MODELS["closed form"], DATA)
        basis = np.eye(len(vector))
        before = likelihood.evaluate(vector, basis).gradient
        basis *= 2
        np.testing.assert_allclose(likelihood.evaluate(vector, basis).gradient, 2 * before)
