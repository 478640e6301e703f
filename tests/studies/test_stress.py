from pathlib import Path

import pytest

# The first structures that compile quickly; then four factors that are nearly collinear, mislead an interpolated grid,
# or have markers.
SEEDS = [*range(10), *range(20, 40), 288, 622, 743]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_reaches_its_optimum_or_is_diagnosed(monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from stress import GOOD, judge

    verdict, said = judge(seed)
    assert verdict in GOOD, said
