from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import block_diag

from mnlfa_lang.engine.likelihood import Evaluation
from mnlfa_lang.estimation.information import invert
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.optimizers.newton import Quadratic

SIZE = 420


def information_with(least):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    return axes * np.append(least, rng.uniform(1, 500, SIZE - 1)) @ axes.T, axes[:, 0]


@pytest.mark.parametrize("least", [1.0, 0.02, 0.0])
def test_a_large_information_is_inverted_except_where_it_is_flat(least):
    (information, weakest), eye = information_with(least), np.eye(SIZE)
    point = Evaluation(0.0, np.zeros(SIZE), information)
    objective = SimpleNamespace(n_obs=1000, positive_curvature="expected", evaluate=lambda *_: point)
    root, flat = invert(objective, np.zeros(SIZE), eye, point, eye)
    np.testing.assert_allclose(root @ root.T, np.linalg.pinv(information, rcond=1e-10), atol=1e-8)
    np.testing.assert_allclose(np.abs(weakest @ flat), [1.0] * (not least))


@pytest.mark.parametrize("least", [1.0, -1.0])
def test_a_large_step_keeps_to_its_radius_and_a_saddle_is_seen(least):
    information = block_diag(information_with(least)[0], 1.0)
    gradient = np.full(SIZE + 1, 1e-3)
    model = Quadratic(gradient, information, 1000, np.zeros((SIZE + 1, 0)))
    assert model.saddle == (least < 0)
    if not model.saddle:
        np.testing.assert_allclose(information @ model.step(10.0), gradient)
        assert np.linalg.norm(model.step(1e-4)) == pytest.approx(1e-4, rel=0.05)


def test_slopes_keep_their_digits_where_large_changes_cancel():
    def product(vectors):
        return vectors[:1] * np.exp(vectors[1:])

    direction = np.array([[10_000.0], [-9_999.0]])
    assert slopes(product, np.array([1.0, 0.0]), direction)[1].item() == pytest.approx(1.0, rel=0.01)
