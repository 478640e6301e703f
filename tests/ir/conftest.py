import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa


@pytest.fixture(scope="session")
def survey():
    random, n = np.random.default_rng(1), 60
    columns = {f"x{k}": random.normal(size=n) for k in range(1, 10)}
    columns |= {f"u{k}": np.roll(np.arange(n) % 2, k) for k in range(1, 4)}
    columns |= {f"o{k}": np.roll(np.arange(n) % 4, k) + 1 for k in range(1, 4)}
    columns |= {"male": np.arange(n) // 30, "age": random.uniform(12, 18, n), "grade": 7 + np.arange(n) % 3}
    columns |= {"site": ["C", "A", "B"] * 20, "often": ["never", "often", "always"] * 20}
    return pd.DataFrame(columns | {"my score": random.normal(size=n)})


@pytest.fixture
def table(survey):
    """Each parameter of a model by name: its fixed value, or "free"."""

    def lowered(model, **options):
        rows = mnlfa.lower(model, survey, **options).parameters
        return {row.name: "free" if row.free is not None else row.formula or row.value for row in rows}

    return lowered
