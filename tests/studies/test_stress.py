from pathlib import Path

import pytest

# The first structures that compile quickly; then four factors that are nearly collinear, mislead an interpolated grid,
# have markers, or have a steep binary item.
SEEDS = [*range(10), *range(20, 40), 743]
SEEDS += [1010, 1020, 5562, 5565, 7624, 9992]  # structural models, and bifactor ones with several maxima
SEEDS += [10941]  # a slope variance of 0, where the maximum has a small one and a correlation of 1
SEEDS += [5516, 5703]  # a factor that is barely identified; a variance that a year of birth and its square moderate
SLOW = [288, 622, 1050, 5506, 6036, 6044, 7913, 8178, 8298]
SLOW += [11065]  # a path makes two factors nearly collinear within a small move from where the grid was checked
SLOW += [7914]  # a weak direction, whose curvature needs more nodes than the log-likelihood
SLOW += [13941]  # the same with quasi-random points, beside a variance that is nearly 0
SEEDS += [pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_reaches_its_optimum_or_is_diagnosed(monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from stress import GOOD, judge

    verdict, said = judge(seed)
    assert verdict in GOOD, said
