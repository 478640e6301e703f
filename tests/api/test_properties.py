"""A fit does not depend on how its data and its model are arranged."""

import random

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODELS = {
    "normal": [
        "f =~ x1 + x2 + x3", "g =~ x4 + x5 + x6", "f + g ~ age + site", "var(f) + cor(f, g) ~ age", "x2 ~ male*age",
        "loading(x5) ~ age", "x3 ~~ x6", "@cluster school", "@weights w",
    ],
    "ordinal": [
        "f =~ o1 + o2 + o3 + u", "f + var(f) ~ age", "o2 + loading(o2) ~ age", "u ~ site", "threshold(o3, 2) ~ male",
        "@ordinal o1..o3", "@std_lv",
    ],
}  # fmt: skip


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(5), 400
    age, shared = rng.normal(size=n), rng.normal(size=n)
    f, g = (0.3 * age + 0.6 * shared + 0.8 * rng.normal(size=n) for _ in range(2))
    columns = {f"x{k + 1}": (f, g)[k // 3] + 0.7 * rng.normal(size=n) for k in range(6)}
    columns |= {f"o{k}": np.digitize(1.5 * f + rng.logistic(size=n), [-1, 1]) for k in (1, 2, 3)}
    frame = pd.DataFrame(columns | {"u": 1 * (f + rng.logistic(size=n) > 0), "age": age})
    return frame.mask(rng.random(frame.shape) < 0.08).assign(
        male=rng.integers(2, size=n),
        site=rng.choice(["Rome", "Oslo", "Lima"], n),
        school=[f"s{k}" for k in rng.integers(80, size=n)],
        w=rng.uniform(0.5, 2, n),
    )


@pytest.fixture(scope="module", params=MODELS)
def case(request, people):
    lines = MODELS[request.param]
    return lines, mnlfa.fit("\n".join(lines), people)


def assert_same(fit, expected, age_unit=1.0):
    assert fit.trustworthy and fit.dropped == expected.dropped
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-5)
    assert sorted(fit.parameters.index) == sorted(expected.parameters.index)
    found = fit.parameters.loc[expected.parameters.index]
    unit = np.where(found.index.str.contains("age"), age_unit, 1)
    np.testing.assert_allclose(found.est * unit, expected.parameters.est, atol=1e-4)
    np.testing.assert_allclose(found.se * abs(unit), expected.parameters.se, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_rows_and_columns(case, people, seed):
    lines, expected = case
    shuffled = people.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert_same(mnlfa.fit("\n".join(lines), shuffled), expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_statements(case, people, seed):
    lines, expected = case
    assert_same(mnlfa.fit("\n".join(random.Random(seed).sample(lines, len(lines))), people), expected)


@pytest.mark.parametrize("unit", [1e-6, -12, 3e7])
def test_the_scale_of_a_covariate(case, people, unit):
    lines, expected = case
    assert_same(mnlfa.fit("\n".join(lines), people.assign(age=people.age * unit)), expected, unit)


def test_formatting(case, people):
    lines, expected = case
    untidy = ";".join(line if line[0] == "@" else line.replace(" ", "").replace("+", "\n+") for line in lines)
    assert_same(mnlfa.fit(mnlfa.format_model(untidy), people), expected)
