"""Block-arrow algebra against dense matrices, and a DIF analysis by level against the same one as a whole."""

import numpy as np
import pandas as pd
import pytest
from planted import MODEL, people

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.dif.anchoring import many_levels, wide_fit
from mnlfa_lang.api.examined import Examined
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.estimation.blocks.arrow import Arrow, ArrowInverse, Elimination
from mnlfa_lang.estimation.covariance import cluster_scores, score_covariance

SIZE = 12


@pytest.fixture(params=[[0, -1, 1, 1, -1, 0, 2, 0, -1, 2, 1, -1], [-1] * SIZE], ids=["blocks", "dense"])
def pair(request):
    """A dense matrix, and the same as an arrow. Each coordinate has a block, or -1."""
    levels, rng, matrix = np.array(request.param), np.random.default_rng(0), np.zeros((SIZE, SIZE))
    for level in range(3):
        scores = rng.normal(size=(20, SIZE)) * np.isin(levels, [-1, level])
        matrix += scores.T @ scores
    border, *blocks = (np.flatnonzero(levels == level) for level in np.unique(levels))
    return matrix, Arrow(border, blocks, matrix[:, border], [matrix[np.ix_(own, own)] for own in blocks])


def test_an_arrow_is_its_dense_matrix(pair):
    (matrix, arrow), rng = pair, np.random.default_rng(1)
    values, root, diagonal = rng.normal(size=(SIZE, 2)), np.zeros((2, SIZE)), rng.uniform(size=SIZE)
    root[:, arrow.border] = rng.normal(size=(2, len(arrow.border)))
    chosen, projection = np.arange(SIZE) % 3 > 0, np.eye(SIZE) - values @ root
    assert arrow @ values == pytest.approx(matrix @ values)
    assert arrow.diagonal() == pytest.approx(np.diag(matrix))
    assert arrow.solve(values) == pytest.approx(np.linalg.solve(matrix, values))
    assert arrow.among(chosen).dense() == pytest.approx(matrix[np.ix_(chosen, chosen)])
    assert arrow.plus(diagonal, root).dense() == pytest.approx(matrix + np.diag(diagonal) + root.T @ root)
    assert arrow.projected(values, root).dense() == pytest.approx(projection.T @ matrix @ projection)
    draws, least = Elimination(arrow).correlated(np.eye(SIZE)), np.linalg.eigvalsh(matrix)[0]
    assert draws @ draws.T == pytest.approx(np.linalg.inv(matrix))
    assert arrow.plus(-0.99 * least).is_positive() and not arrow.plus(-1.01 * least).is_positive()
    assert arrow.turned_positive(0.0).dense() == pytest.approx(matrix)
    assert np.linalg.eigvalsh(arrow.plus(-2 * least).turned_positive(0.0).dense())[0] > 0


def test_an_arrows_inverse_follows_changes_to_the_diagonal(pair):
    matrix, inverse = pair[0].copy(), ArrowInverse(pair[1])
    for own in map(np.array, ([7, 0], [4, 11], [2, 1, 9, 3])):
        change = np.linspace(-0.5, 30, len(own))
        inverse.add_precisions(own, change)
        matrix[own, own] += change
        expected = np.linalg.inv(matrix)
        assert inverse.square(own) == pytest.approx(expected[np.ix_(own, own)])
        assert inverse.columns(own) == pytest.approx(expected[:, own])
        assert inverse.diagonal() == pytest.approx(np.diag(expected))
        assert inverse.solve(np.eye(SIZE)) == pytest.approx(expected)


DESIGNS = [{"weights": "w"}, {"weights": "w", "cluster": "school"}, {"strata": "site"}]


@pytest.mark.parametrize(("binary", "options"), [*((False, each) for each in DESIGNS), (True, DESIGNS[0])], ids=str)
def test_the_levels_derivatives_add_up_to_the_whole_likelihoods(monkeypatch, binary, options):
    from scipy.sparse import eye_array

    monkeypatch.setattr(many_levels, "WORTH_SPLITTING", 1)
    candidates = Examined(MODEL, people(binary=binary), "site,g", options).candidates(True, every_level=True)
    with computing():
        models = candidates.submodels([], 0.0, many_levels.levels_to_split(candidates))
        whole, basis = models.likelihood, np.eye(models.parameters.size)
        vector = models.base.vector + np.random.default_rng(0).normal(0, 0.05, len(basis))
        along, expected = models.along(eye_array(len(basis), format="csc")), whole.evaluate(vector, basis, "observed")
        gradient, information = along.derivatives(vector, "observed")
        assert len(information.blocks) == 3 and all(len(own) >= 12 for own in information.blocks)
        assert along.gradient(vector).loglik == pytest.approx(expected.loglik)
        for found, truth in ((along.gradient(vector).gradient, gradient), (gradient, expected.gradient)):
            assert found == pytest.approx(truth, abs=1e-6)
        assert information.dense() == pytest.approx(expected.information, abs=1e-6)
        if "cluster" in options:
            truth = cluster_scores(whole, vector, basis, whole.persons.design)
            assert along.cluster_scores(vector).sums == pytest.approx(truth.sums, abs=1e-6)
        else:
            truth = score_covariance(whole, vector, basis)
            assert along.score_covariance(vector).dense() == pytest.approx(truth, abs=1e-6)


def test_dif_by_level_and_secant_steps_is_dif_by_whole_matrices_and_newtons(monkeypatch):
    data = people()
    data["y2"] += data["site"] == "B"
    data.loc[data["site"] == "C", "y5"] = np.nan
    monkeypatch.setattr(wide_fit, "ROUGHLY", 1e-6)
    monkeypatch.setattr(wide_fit, "CLOSELY", 1e-6)
    whole = mnlfa.dif(MODEL, data, "site", weights="w", cluster="school")
    monkeypatch.setattr(many_levels, "WORTH_SPLITTING", 1)
    monkeypatch.setattr(wide_fit, "MANY_DIRECTIONS", 1)
    monkeypatch.delattr(wide_fit, "newton")
    split = mnlfa.dif(MODEL, data, "site", weights="w", cluster="school")
    assert split.model == whole.model and "y2" in whole.flagged
    for name in ("contrasts", "impact", "levels"):
        pd.testing.assert_frame_equal(getattr(split, name), getattr(whole, name), rtol=0.01, atol=0.005)
