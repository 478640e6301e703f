"""The least effective sample size for each second of CPU time, beside Stan's, and how far the two posteriors differ.

    python tests/benchmarks/bayes.py [SEED [CASE ...]]

The time covers the whole call of `fit`: the mode, compiling, the warm-up and the diagnostics. With MNLFA_CACHE=off no
kernel comes from an earlier run. Stan's time is stored by tests/references/stan/generate.py, and leaves out compiling.
Run that first on any other machine.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

TESTS = Path(__file__).parents[1]


def compare(case, seed):
    stan = json.loads((TESTS / "references" / "stan" / f"{case}.json").read_text())
    data, theirs = (
        pd.read_csv(TESTS.parent / "examples" / stan["data"])[: stan["rows"]],
        pd.DataFrame(stan["posterior"]).T,
    )
    run = mnlfa.fit  # which imports the package
    start = time.process_time()
    fit = run(stan["model"], data, prior=stan["prior"], estimator="bayes", chains=stan["chains"], seed=seed)
    seconds, sampling = time.process_time() - start, fit.to_dict()["sampling"]
    draws, sizes = fit.draws[theirs.index], fit.parameters["ess_bulk"][theirs.index]
    z = (draws.mean() - theirs["mean"]) / np.sqrt(draws.var() / sizes + theirs["mcse_mean"] ** 2)
    own_rate, their_rate = sampling["ess_bulk"] / seconds, theirs["ess_bulk"].min() / stan["cpu_seconds"]
    print(
        f"{case}, by {sampling['method']}: ESS {sampling['ess_bulk']:.0f} in {seconds:.1f} s, {own_rate:.1f} a second"
    )
    print(f"  Stan: ESS {theirs['ess_bulk'].min():.0f} in {stan['cpu_seconds']} s, {their_rate:.2f} a second")
    steps = f"{sampling['mean_steps']:.1f} and {stan['leapfrog_steps']:.1f}"
    print(f"  ratio {own_rate / their_rate:.1f}; gradients a draw {steps}")
    tails = sampling["ess_tail"], theirs["ess_tail"].min()
    tail_ratio = tails[0] / seconds / (tails[1] / stan["cpu_seconds"])
    print(f"  in the tails: ESS {tails[0]:.0f} and {tails[1]:.0f}, ratio {tail_ratio:.1f}")
    print(f"  divergences {sampling['divergences']} and {stan['divergences']}; R-hat {sampling['rhat']:.3f}")
    ratios = draws.std() / theirs["sd"]
    print(
        f"  {len(z)} means differ by at most {z.abs().max():.1f} Monte Carlo errors (RMS {np.sqrt((z**2).mean()):.2f})"
    )
    print(f"  the SDs are {ratios.min():.2f} to {ratios.max():.2f} times Stan's")


if __name__ == "__main__":
    for each in sys.argv[2:] or ("holzinger-mnlfa", "delinquency"):
        compare(each, int(sys.argv[1]) if sys.argv[1:] else 1)
