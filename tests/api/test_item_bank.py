import time

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import main

SIZE, ANSWERED = 2500, 30


def sparse(rng, responses, count):
    """Each person keeps `count` responses."""
    given = rng.permuted(np.arange(responses.shape[1]) < np.full((len(responses), 1), count), axis=1)
    return pd.DataFrame(np.where(given, responses, np.nan)).rename(columns=lambda at: f"q{at + 1}")


def test_a_large_bank_of_graded_items_scores_as_brute_force_does(tmp_path):
    rng = np.random.default_rng(0)
    slopes, thresholds = rng.uniform(0.7, 2, SIZE), np.sort(rng.normal(0, 1.5, (SIZE, 3)))
    latent = rng.normal(size=(20, 1)) * slopes + rng.logistic(size=(20, SIZE))
    data = sparse(rng, (latent[..., None] > thresholds).sum(axis=-1), ANSWERED)
    lines = [f"@levels q1..q{SIZE} 0 1 2 3", "f ~~ 1*f"]
    for at, (slope, (first, second, third)) in enumerate(zip(slopes, thresholds), start=1):
        lines.append(f"f =~ {slope}*q{at}; q{at} | {first}*t1 + {second}*t2 + {third}*t3")
    bank, new, written = tmp_path / "bank.mnl", tmp_path / "new.csv", tmp_path / "scores.csv"
    bank.write_text("\n".join(lines))
    data.to_csv(new, index=False)
    assert main(["score", str(bank), "--new", str(new), "-o", str(written)]) == 0

    grid, bounds = np.linspace(-7, 7, 701), np.pad(thresholds, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    for responses, scored in zip(data.to_numpy(), pd.read_csv(written).itertuples(), strict=True):
        items = np.flatnonzero(~np.isnan(responses))
        chosen, predictor = responses[items].astype(int), grid[:, None] * slopes[items]
        chances = expit(predictor - bounds[items, chosen]) - expit(predictor - bounds[items, chosen + 1])
        posterior = norm.pdf(grid) * chances.prod(axis=1)
        mean = np.average(grid, weights=posterior)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=posterior))
        assert (scored.f, scored.f_se) == pytest.approx((mean, sd), abs=1e-5)


def test_a_large_bank_of_normal_items_has_the_closed_form():
    rng = np.random.default_rng(1)
    slopes, variances = rng.uniform(0.5, 1.5, 1200), rng.uniform(0.5, 2, 1200)
    data = sparse(rng, rng.normal(size=(10, 1200)), ANSWERED)
    lines = [f"f =~ {a}*q{at}; q{at} ~~ {v}*q{at}; q{at} ~ 0*1" for at, (a, v) in enumerate(zip(slopes, variances), 1)]
    text = "\n".join(["@continuous q1..q1200", "f ~~ 1*f", *lines])
    precision = 1 + data.notna() @ (slopes**2 / variances)
    scores = mnlfa.score(text, data)
    assert list(scores["f"]) == pytest.approx(list(data.fillna(0) @ (slopes / variances) / precision))
    assert list(scores["f_se"]) == pytest.approx(list(precision**-0.5))
    with pytest.raises(mnlfa.DataError, match="1,200 items, and 1,000 can be scored"):
        mnlfa.score(text, data.fillna(0))
    with pytest.raises(mnlfa.ModelError, match=r"(?s)cannot be fitted.*fix q7~1"):
        mnlfa.score(text.replace("; q7 ~ 0*1", ""), data)


def test_dif_groups_families_and_covariances_score_as_they_do_item_by_item():
    rng = np.random.default_rng(2)
    responses = np.hstack([rng.normal(size=(12, 20)), rng.integers(3, size=(12, 20)), rng.poisson(2, (12, 20))])
    data = sparse(rng, responses, 6).assign(age=rng.normal(size=12), site=list("AB") * 6)
    data.iloc[0, :60] = np.nan
    lines = ["@group site; @continuous q1..q20; @levels q21..q40 0 1 2; @gpcm q21..q40; @poisson q41..q60"]
    lines += ["f ~~ 1*f + 0.3*g; g ~~ c(1, 2)*g; f ~ 0.2*age; q1 ~~ 0.2*q2", "q3 ~ b*age; b :~ exp(data(age))/9"]
    for at in range(1, 61):
        a, b, c = rng.uniform(0.3, 1, 3)
        lines.append(f"{'f' if at <= 40 else 'g'} =~ c({a}, {b})*q{at}")
        lines.append(f"q{at} | {-a}*t1 + c({b}, {c})*t2" if 20 < at <= 40 else f"q{at} ~ {c}*1")
        lines += [f"q{at} ~~ {a + 0.5}*q{at}; var(q{at}) ~ {b / 5}*age"] * (at <= 20)
        lines += [f"q{at} ~ {b / 3}*age; loading(q{at}) ~ {c / 9}*age"] * (at % 4 == 0)
    whole = mnlfa.score("\n".join(lines), data)
    # Items that nobody was given make a bank of it, and change no one's posterior.
    unused = [f"u{at}" for at in range(300)]
    lines += ["@continuous u0..u299", *(f"f =~ 1*{name}; {name} ~ 0*1; {name} ~~ 1*{name}" for name in unused)]
    bank = data.reindex(columns=[*data, *unused])
    pd.testing.assert_frame_equal(mnlfa.score("\n".join(lines), bank), whole, atol=1e-6)
    assert whole["f"].notna().all()


def test_fitting_keeps_its_limit():
    data = pd.DataFrame(np.eye(3, 5000)).add_prefix("q")
    start = time.thread_time()
    with pytest.raises(mnlfa.ModelError, match="over 1,000 items"):
        mnlfa.fit("f =~ q0..q4999", data)
    assert time.thread_time() - start < 1
