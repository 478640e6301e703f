"""The weights of the sets of anchors, and the averages over them, against enumeration."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from mnlfa_lang.analysis.dif.anchoring import anchor_sets
from mnlfa_lang.analysis.dif.anchoring.anchor_sets import PAST_HALF, slabs_for, weigh_anchor_sets
from mnlfa_lang.analysis.dif.estimates import OverSets


def problem(count, seed):
    rng, is_loading = np.random.default_rng(seed), np.arange(2 * count) % 2 == 1
    shared = np.kron(rng.uniform(1, 2, (count, 1)), np.eye(2))
    covariance = np.diag(rng.uniform(0.02, 0.06, 2 * count)) + 100 * shared @ shared.T
    estimates = rng.normal(0, 0.2, 2 * count) + 0.7 * (np.arange(2 * count) < count // 2) * ~is_loading
    return estimates, covariance, list(np.arange(2 * count).reshape(count, 2)), is_loading


def by_enumeration(estimates, covariance, items, is_loading):
    """Each item's probability of DIF."""
    count, sets = len(items), np.array(list(itertools.product([0, 1], repeat=len(items))))
    free, sizes = np.repeat(sets, 2, axis=1), sets.sum(axis=1)
    prior = [PAST_HALF ** max(k - math.ceil(count / 2) + 1, 0) / math.comb(count, k) for k in sizes]
    weights = np.zeros(len(sets))
    for log_weight, mean, variance in zip(*slabs_for(is_loading)):
        spreads, errors = covariance + (free * variance)[:, :, None] * np.eye(2 * count), estimates - free * mean
        distances = (errors * np.linalg.solve(spreads, errors[..., None])[..., 0]).sum(axis=1)
        weights += prior * np.exp(log_weight - (np.linalg.slogdet(spreads)[1] + distances) / 2)
    return weights @ sets / weights.sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "most", "tolerance"), [(5, 10_000, 1e-8), (10, 1024, 0.03)])
def test_the_filter_gives_the_probabilities_that_enumeration_does(count, most, tolerance, seed):
    found = weigh_anchor_sets(*problem(count, seed), most)
    assert found.weights @ found.has_dif == pytest.approx(by_enumeration(*problem(count, seed)), abs=tolerance)


def test_the_filter_stays_exact_over_several_runs_of_items(monkeypatch):
    monkeypatch.setattr(anchor_sets, "ITEMS_A_RUN", 2)
    found = weigh_anchor_sets(*problem(5, 0), 10_000)
    assert found.weights @ found.has_dif == pytest.approx(by_enumeration(*problem(5, 0)), abs=1e-8)


def test_a_mixtures_interval_is_its_quantiles():
    mixture = OverSets(np.array([0.7, 0.3]), np.array([0.0, 1.0]), 0.1)
    median, sd, lower, upper = mixture.summary()
    below = [mixture.weights @ stats.norm.cdf(each, mixture.means, 0.1) for each in (median, lower, upper)]
    assert below == pytest.approx([0.5, 0.025, 0.975], abs=1e-4)
    assert sd == pytest.approx(np.sqrt(0.01 + 0.21))
    assert [list(camp) for camp in mixture.camps()] == [[True, False], [False, True]]
