import numpy as np
import pytest

from mnlfa_lang.engine.likelihood import Evaluation
from mnlfa_lang.errors import Diagnosis, DiagnosisKind
from mnlfa_lang.estimation.optimizers import constrained, newton

COUNTS = np.array([30.0, 120.0, 50.0])


class PoissonMeans:
    """An objective with no model, sample or structure behind it. The vector holds the logarithms."""

    n_obs, n_rows, closed_form, positive_curvature = 200, 3, True, "expected"

    def evaluate(self, vector, basis, curvature="none"):
        means = np.exp(vector)
        return Evaluation(COUNTS @ vector - means.sum(), (COUNTS - means) @ basis, basis.T * means @ basis)


def test_newton_needs_only_an_objective():
    run = newton.maximise(PoissonMeans(), np.zeros(3), np.eye(3), print)
    assert run.converged and np.exp(run.vector) == pytest.approx(COUNTS, rel=1e-4)


def test_a_constrained_maximum_needs_only_an_objective_and_the_constraints():
    total = constrained.Constraints(lambda vectors: np.exp(vectors).sum(axis=0, keepdims=True) - 100, np.array([True]))
    vector, _ = constrained.maximise(PoissonMeans(), total, np.full(3, 4.0), np.eye(3), print, 100)
    assert np.exp(vector) == pytest.approx(COUNTS / 2, rel=1e-5)


def test_a_kind_of_diagnosis_is_its_text():
    made, loaded = Diagnosis(DiagnosisKind.NOT_CONVERGED, "", ""), Diagnosis("not converged", "", "")
    assert {made} == {loaded} and repr(made) == repr(loaded) and made.render() == loaded.render()


def test_a_large_models_step_is_the_one_that_its_eigenvectors_give():
    rng, size = np.random.default_rng(0), 620
    axes, sizes = np.linalg.qr(rng.normal(size=(size, size))).Q, np.geomspace(0.01, 100, size)
    gradient = rng.normal(size=size)
    step = newton.Quadratic(gradient, axes * sizes @ axes.T, 100, np.zeros((size, 0))).step(2.0)
    assert 2.0 <= np.linalg.norm(step) <= 2.1
    dampings = (gradient @ axes) / (step @ axes) - sizes
    assert dampings.min() > 0 and np.ptp(dampings) < 1e-6


class Misleading:
    """As on too few nodes: the value peaks at 0, and the gradients lead on from there to 10."""

    n_obs, n_rows, closed_form, positive_curvature = 200, 3, False, "outer"

    def evaluate(self, vector, basis, curvature="none"):
        return Evaluation(-(vector[0] ** 2), (10 - vector) @ basis, np.eye(1))


def test_newton_returns_its_best_point_when_the_gradients_lead_downhill():
    run = newton.maximise(Misleading(), np.zeros(1), np.eye(1), print)
    assert not run.converged and run.loglik == 0 and run.vector == [0] and run.iterations < 30
