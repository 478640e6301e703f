"""Time and memory against the number of rows and of covariates. Each row of the tables has a process of its own.

python tests/benchmarks/scale.py [ROWS | covariates ...]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import EXAMPLES, graded

import mnlfa_lang as mnlfa

MODEL = EXAMPLES / "delinquency.mnl"


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def draw(count, path):
    """Every age differs, so that no two rows can be merged."""
    fit, rng = mnlfa.fit(MODEL), np.random.default_rng(0)
    fit.save(path.with_suffix(".json"))
    parts = []
    for start in range(0, count, size := min(count, 500_000)):
        people = {
            "school": (start + np.arange(size)) // 35,
            "male": rng.integers(2, size=size),
            "age": rng.uniform(-3, 3, size),
        }
        parts.append(
            mnlfa.simulate(fit, pd.DataFrame(people), seed=start).astype(
                dict.fromkeys((i.name for i in fit.model.items), "int8")
            )
        )
    pd.concat(parts, ignore_index=True).to_parquet(path)


def fit_rows(path):
    data = pd.read_parquet(path)
    fit, seconds = timed(lambda: mnlfa.fit(MODEL, data))
    assert fit.trustworthy
    memory, likelihood = megabytes(), fit.record.fitted.likelihood
    from mnlfa_lang.engine.runtime.runner import computing

    with computing():
        once = min(timed(lambda: likelihood.by_row(fit.vector * 1.001, likelihood.persons))[1] for _ in range(2))
    print(f"| {len(data):,} | {seconds:.1f} s | {memory:,.0f} MB | {once:.2f} s ", end="", flush=True)


def score_rows(path):
    data, fit = pd.read_parquet(path), mnlfa.load(path.with_suffix(".json"))
    print(f"| {timed(lambda: fit.scores(data))[1]:.2f} s | {megabytes():,.0f} MB |", flush=True)


def covariates(rng):
    data = pd.DataFrame(rng.normal(size=(5000, 10)), columns=[f"x{k}" for k in range(1, 11)])
    factors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 5000) + 0.1 * data.sum(axis=1).to_numpy()[:, None]
    responses = np.hstack([graded(rng, each, rng.uniform(1, 2, 10), rng.normal(size=(10, 1))) for each in factors.T])
    model = """f =~ y1..y10; g =~ y11..y20
        f + g + var(f + g) + cor(f, g) + y3..y10 + y13..y20 + loading(y3..y10 + y13..y20) ~ x1..x10"""
    return model, data.join(pd.DataFrame(responses, columns=[f"y{k}" for k in range(1, 21)]))


def fit_shape(name):
    model, data = globals()[name](np.random.default_rng(0))
    fit, seconds = timed(lambda: mnlfa.fit(model, data, std_lv=True))
    assert fit.trustworthy and fit.parameters.query("free")["se"].notna().all()
    size = f"{len(fit.model.items)} items, {fit.n_parameters} parameters, {fit.n_obs} rows"
    print(f"| {name}: {size} | {seconds:.1f} s | {megabytes():,.0f} MB |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=["10000", "100000", "1000000", "covariates"])
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        step, path, (size,) = arguments.step[0], Path(arguments.step[1]), arguments.sizes
        if step == "draw":
            draw(int(size), path)
        else:
            globals()[step](path if size.isdigit() else size)
        return
    print(
        "| Rows | Fit | Its peak memory | One likelihood | Scoring | Its peak memory |\n|--:|--:|--:|--:|--:|--:|",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        for size in arguments.sizes:
            for step in ("draw", "fit_rows", "score_rows") if size.isdigit() else ("fit_shape",):
                inner = [size, "--step", step, Path(folder) / "rows.parquet"]
                subprocess.run([sys.executable, __file__, *inner], check=True)


if __name__ == "__main__":
    main()
