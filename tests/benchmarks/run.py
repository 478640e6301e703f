"""Times this package beside its peers, and prints Markdown tables.

    python tests/benchmarks/run.py [--rscript PATH] [CASE ...]

The peers need R with lavaan, OpenMx and mirt; without --rscript only this package is timed.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
# Each case's peer case. No free peer fits `delinquency`, so it is set against its simpler special case.
PEERS = {
    "holzinger-mnlfa": "holzinger-mnlfa",
    "delinquency-groups": "delinquency-groups",
    "delinquency": "delinquency-groups",
    "bfi-mimic": "bfi-mimic",
    "bfi-graded5": "bfi-graded5",
}
REPEATS = 5
BASELINE = [sys.executable, "-c", "import jax, pandas, lark"]


def model_of(case):
    return (EXAMPLES if case == "delinquency" else HERE / "models") / f"{case}.mnl"


def fit_repeatedly(case):
    """From model text and a DataFrame to estimates, standard errors and fit indices."""
    import pandas as pd

    from mnlfa_lang import fit, lower

    data, seconds = pd.read_csv(lower(model_of(case)).options.data), []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        result = fit(model_of(case), data)
        assert result.parameters.query("free")["se"].notna().all() and result.indices
        seconds.append(time.perf_counter() - start)
    print(json.dumps([seconds[0], statistics.median(seconds[1:]), result.loglik]))


def output(command):
    environment = os.environ | {"OMP_NUM_THREADS": str(os.cpu_count())}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


@functools.cache
def peer(rscript, case):
    name, seconds, loglik = output([rscript, HERE / "peers.R", case, EXAMPLES]).splitlines()[-1].split("\t")
    return name, float(seconds), float(loglik)


def whole_command(command):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(PEERS))
    parser.add_argument("--rscript")
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inner:
        fit_repeatedly(arguments.cases[0])
        return

    print("| Case | First fit | Later fits | Log-likelihood | Peer | Its time | Its log-likelihood | Ratio |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for case in arguments.cases:
        first, later, loglik = json.loads(output([sys.executable, __file__, "--inner", case]))
        theirs = " | | | "
        if arguments.rscript:
            name, seconds, its_loglik = peer(arguments.rscript, PEERS[case])
            shown = f"{its_loglik:.3f}" if PEERS[case] == case else "simpler model"
            theirs = f"{name} | {seconds:.1f} s | {shown} | {seconds / later:.0f}x"
        print(f"| `{case}` | {first:.2f} s | {later:.3f} s | {loglik:.3f} | {theirs} |", flush=True)

    print("\n| `mnlfa fit` on | Time | Importing jax, pandas and lark | Ratio | Peak memory |\n|---|--:|--:|--:|--:|")
    for case in arguments.cases:
        command = [sys.executable, "-m", "mnlfa_lang", "fit", model_of(case)]
        runs = [(*whole_command(command), whole_command(BASELINE)[0]) for _ in range(3)]
        seconds, megabytes, baseline = map(statistics.median, zip(*runs))
        print(f"| `{case}` | {seconds:.2f} s | {baseline:.2f} s | {seconds / baseline:.1f} | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
