"""Sample the cases with CmdStan, and write each posterior's summary and speed beside this file.

    micromamba create -p stan -c conda-forge cmdstan
    micromamba run -p stan /path/to/python tests/references/stan/generate.py WORK_FOLDER [CASE ...]

It needs ArviZ. Only the table of parameters comes from this package: the densities, the priors and the terms' standard
units are written out here and in the Stan programs.
"""

import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import arviz
import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
COMMON = {"loadings": "lognormal(0, 1)", "dif": "normal(0, 0.5)", "impact": "normal(0, 0.5)"}
PRIORS = {
    "continuous": COMMON | {"intercepts": "normal(0, 10)", "residuals": "gamma(2, 1)[sd]"},
    "binary": COMMON | {"thresholds": "normal(0, 5)"},
}
SMALL_CONTINUOUS = """@std_lv
visual =~ x1..x3
textual =~ x4..x6
visual + var(visual) + cor(visual, textual) ~ age
x3 + loading(x3) + var(x3) ~ male"""
SMALL_BINARY = """@std_lv
f =~ FV1..FV6
f + var(f) ~ male
FV1 + loading(FV1) ~ male"""
BAUER = (EXAMPLES / "delinquency.mnl").read_text().partition("@cluster school\n")[2]
HOLZINGER = (HERE.parents[1] / "benchmarks" / "models" / "holzinger-mnlfa.mnl").read_text()
CASES = {  # the program, the model, the data, how many of their first rows, and the chains
    "continuous": ("continuous", SMALL_CONTINUOUS, "holzinger.csv", 100, 4),
    "binary": ("binary", SMALL_BINARY, "delinquency.csv", 200, 4),
    "holzinger-mnlfa": ("continuous", HOLZINGER, "holzinger.csv", 301, 2),
    "delinquency": ("binary", BAUER, "delinquency.csv", 1000, 2),
}


def cpu_seconds(*command, **settings):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, **settings)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def stan_data(model, frame, program):
    """With the terms' units, and the effects in Stan's order."""
    items, factors = [item.name for item in model.items], list(model.factors)
    terms = [term.name for term in model.terms]
    design = np.column_stack([frame.eval(term.replace("^", "**").replace(":", "*")) for term in terms]).astype(float)
    units = np.array([np.ptp(column) if len(np.unique(column)) == 2 else column.std() for column in design.T])
    slots = [(kind, {name}) for kind in ("intercept", "loading", "variance") for name in items]
    slots += [(kind, {name}) for kind in ("intercept", "variance") for name in factors]
    slots += [("covariance", set(pair)) for pair in itertools.combinations(factors, 2)]
    effects = [row for row in model.parameters if row.term]
    homes = {slot.target: slot.sources[0] for slot in model.slots if slot.kind == "loading"}
    owners = [{*row.slot.variables} if row.slot.kind == "covariance" else {row.slot.target} for row in effects]
    data = {
        "N": len(frame),
        "J": len(items),
        "K": len(factors),
        "C": len(terms),
        "E": len(effects),
        "home": [1 + factors.index(homes[name]) for name in items],
        "slot": [1 + slots.index((row.slot.kind, owner)) for row, owner in zip(effects, owners)],
        "column": [1 + terms.index(row.term) for row in effects],
    }
    responses = frame[items].to_numpy()
    if program == "binary":
        return data | {"X": (design / units).tolist(), "y": responses.T.tolist()}, units, effects
    distinct, classes, counts = np.unique(design / units, axis=0, return_inverse=True, return_counts=True)
    last = np.cumsum(counts)
    data |= {"P": len(distinct), "X": distinct.tolist(), "first": (last - counts + 1).tolist(), "last": last.tolist()}
    return data | {"y": responses[np.argsort(classes, kind="stable")].tolist()}, units, effects


def reported(model, draws, units, effects, columns):
    """Stan's draws under this package's names and on its scales."""
    found = {row.name: draws[f"effect.{at + 1}"] / units[columns[at] - 1] for at, row in enumerate(effects)}
    items = [item.name for item in model.items]
    for row in (row for row in model.parameters if row.free is not None and not row.term):
        if row.slot.kind == "covariance":
            found[row.name] = draws["R.{}.{}".format(*(1 + model.factors.index(name) for name in row.slot.variables))]
        else:
            name = {"extra": "threshold", "variance": "residual_sd"}.get(row.slot.kind, row.slot.kind)
            found[row.name] = draws[f"{name}.{1 + items.index(row.slot.target)}"] ** (1 + (name == "residual_sd"))
    return found


def run(case, work):
    program, text, file, n_rows, chains = CASES[case]
    if not (work / program).exists():
        shutil.copy(HERE / f"{program}.stan", work)
        flags = ("STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true")
        print(program, "compiled in", cpu_seconds("make", *flags, work / program, cwd=os.environ["CMDSTAN"]), "s")
    frame = pd.read_csv(EXAMPLES / file)[:n_rows]
    model = mnlfa.lower(text, frame)
    data, units, effects = stan_data(model, frame, program)
    (work / f"{case}.json").write_text(json.dumps(data))
    outputs, seconds = [work / f"{case}-{chain}.csv" for chain in range(chains)], 0.0
    for chain, output in enumerate(outputs):
        settings = ("data", f"file={work / case}.json", "init=0.3", "random", f"seed={chain + 1}")
        seconds += cpu_seconds(work / program, "sample", *settings, "output", f"file={output}")
    draws = pd.concat(pd.read_csv(each, comment="#", usecols=lambda name: name[:2] != "z.") for each in outputs)
    named = reported(model, draws, units, effects, data["column"])
    by_chain = {name: values.to_numpy().reshape(chains, -1) for name, values in named.items()}
    summary = arviz.summary(by_chain, round_to=5)[
        ["mean", "sd", "mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"]
    ]
    found = {
        "model": text,
        "prior": PRIORS[program] | ({"lv.covariances": "lkj(2)"} if len(model.factors) > 1 else {}),
        "data": file,
        "rows": n_rows,
        "chains": chains,
        "cpu_seconds": round(seconds, 1),
        "leapfrog_steps": float(draws["n_leapfrog__"].mean()),
        "divergences": int(draws["divergent__"].sum()),
        "posterior": summary.T.to_dict(),
    }
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in found.items()]
    (HERE / f"{case}.json").write_text("{\n" + ",\n".join(lines).replace("}, ", "},\n  ") + "\n}\n")
    print(case, f"{seconds:.0f} s, least ESS {summary['ess_bulk'].min():.0f}, {found['divergences']} divergences")


if __name__ == "__main__":
    for each in sys.argv[2:] or CASES:
        run(each, Path(sys.argv[1]).resolve())
