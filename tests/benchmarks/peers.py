"""python peers.py CASE FOLDER prints the package, its seconds with standard errors, and its result."""

import statistics
import sys
import time
from importlib.metadata import version
from pathlib import Path

import mirt
import numpy as np
import pandas as pd
import semopy

case, folder = sys.argv[1], Path(sys.argv[2])


def holzinger_cfa():
    data, text = pd.read_csv(folder / "holzinger.csv"), (Path(__file__).parent / "models" / f"{case}.mnl").read_text()

    def fit():
        model = semopy.Model(text)
        discrepancy = model.fit(data).fun
        model.inspect()
        return -len(data) / 2 * (discrepancy + np.linalg.slogdet(model.mx_cov)[1] + 9 * (1 + np.log(2 * np.pi)))

    return "semopy", fit


def aggression_items():
    data = pd.read_csv(folder / "aggression.csv")
    return data.filter(regex=r"^S\d").to_numpy(), (data["gender"] == "male").to_numpy(int)


def aggression():
    items, _ = aggression_items()
    return "mirt", lambda: mirt.fit_mirt(items, model="2PL").log_likelihood


def aggression_dif():
    items, groups = aggression_items()
    return "mirt", lambda: mirt.dif(items, groups)["statistic"].sum()


def anxiety_graded():
    data = pd.read_csv(folder / "anxiety.csv")
    items, groups = data.filter(regex=r"^R\d").to_numpy() - 1, data["age"].to_numpy()
    return "mirt", lambda: mirt.fit_multigroup(items, groups, model="GRM", invariance="scalar").log_likelihood


def bfi_graded2():
    data = pd.read_csv(folder / "bfi.csv").filter(regex=r"^[EN]\d")
    data[["E1", "E2"]] = 7 - data[["E1", "E2"]]
    items, spec = (data - 1).fillna(-1).to_numpy(int), "extra = 1-5\nneuro = 6-10\nCOV = extra*neuro"
    return "mirt", lambda: mirt.fit_mirt(items, model="GRM", spec=spec).log_likelihood


package, work = globals()[case.replace("-", "_")]()
seconds = []
while len(seconds) < 10 and sum(seconds) < 5:
    start = time.perf_counter()
    value = work()
    seconds.append(time.perf_counter() - start)
print(f"Python {package} {version(package)}\t{statistics.median(seconds[1:] or seconds)}\t{value}")
