"""Data with known DIF, and its tests done the long way."""

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODEL = "f =~ y1..y6"
ITEMS = [f"y{number}" for number in range(1, 7)]


def people(n=600, seed=1, binary=False):
    """y2's intercept depends on g, and y3's intercept and loading on x."""
    rng = np.random.default_rng(seed)
    g, x = rng.integers(2, size=n), rng.normal(size=n)
    f = 0.4 * g + 0.3 * x + np.exp(0.15 * g) * rng.normal(size=n)
    predictors = np.outer(f, [1, 0.9, 1.1, 0.8, 1.2, 1])
    predictors[:, 1] += 0.7 * g
    predictors[:, 2] += 0.3 * x + 0.35 * x * f
    noise = rng.logistic(size=(n, 6)) if binary else rng.standard_t(8, size=(n, 6))
    responses = (1.5 * predictors + noise > 0).astype(int) if binary else predictors + 0.7 * noise
    others = {"g": g, "x": x, "site": rng.choice(list("ABC"), n), "school": np.arange(n) // 10}
    return pd.DataFrame(responses, columns=ITEMS).assign(**others, w=rng.uniform(0.5, 2, n))


def impact(by, continuous=True):
    return f"{MODEL}; f + var(f){' + var(y1..y6)' * continuous} ~ {by}"


def with_dif(model, by, intercepts, loadings=None):
    loadings = [f"loading({item})" for item in (intercepts if loadings is None else loadings)]
    return f"{model}\n{' + '.join([*intercepts, *loadings])} ~ {by}" if intercepts else model


def likelihood_ratio(model, data, by, studied, item, **options):
    others = [name for name in studied if name != item]
    return mnlfa.compare(*(mnlfa.fit(with_dif(model, by, names), data, **options) for names in (others, studied)))
