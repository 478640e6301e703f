"""How often `dif` is right: `python tests/studies/verdicts.py [SEED] [REPLICATIONS] [DESIGN ...]`.

The data are drawn here in NumPy, not by the package. Each method's cell is false discovery rate / power / coverage of
the group's effect on the factor's mean. "known" is `dif` told the true anchors, which sets the unit of "width".
"""

import sys
import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, norm

import mnlfa_lang as mnlfa

IMPACT = 0.5
SHARED = 0.1  # of the variance of the factor and of each item's residual, within a cluster


@dataclass(frozen=True)
class Design:
    n: int = 1000
    n_items: int = 12
    biased: int = 3
    shift: float = 0.6  # in logits, give or take 30%
    loading: float = 0.0  # the share that biased items' loadings lose
    balanced: bool = False
    focal: float = 0.5
    age: float | None = None  # its correlation with the group; every other biased item is then biased by age
    sites: int = 0  # each biased item has DIF in three of them
    clusters: int = 0
    weighted: bool = False  # with a fifth of the answers missing too
    continuous: bool = False


DESIGNS = {
    "no DIF": Design(biased=0),
    "3 of 12": Design(),
    "5 of 12": Design(biased=5),
    "5 of 12, 4,000 rows": Design(4000, biased=5),
    "7 of 12, 4,000 rows": Design(4000, biased=7),
    "balanced, 4 of 12": Design(biased=4, balanced=True),
    "loadings alone, 2,000 rows": Design(2000, shift=0.0, loading=0.4),
    "1 of 5, 2,000 rows": Design(2000, 5, 1),
    "2 of 5, 2,000 rows": Design(2000, 5, 2),
    "10 of 40": Design(n_items=40, biased=10),
    "15% focal, 2,000 rows": Design(2000, focal=0.15),
    "continuous, 200 rows": Design(200, shift=0.9, continuous=True),
    "two covariates, r = .6, 2,000 rows": Design(2000, biased=4, age=0.6),
    "20 sites of 200": Design(4000, biased=4, shift=0.8, sites=20),
    "80 clusters of 25": Design(2000, clusters=80),
    "weights and missing, 2,000 rows": Design(2000, weighted=True),
}
for kind, small in {
    "30 sites of 30": Design(900, shift=3.0, sites=30),
    "30 sites of 30, weights and missing": Design(900, shift=3.0, sites=30, weighted=True),
    "30 sites of 15, continuous": Design(450, shift=2.0, sites=30, continuous=True),
}.items():
    DESIGNS |= {kind: small, f"{kind}, no DIF": replace(small, biased=0)}


def draw(design, rng):
    """The model, the data and the biased items."""
    n, count = design.n, design.n_items
    cluster = np.arange(n) % (design.clusters or n)
    group = (cluster + 0.5 < design.focal * (design.clusters or n)).astype(int)
    site = np.arange(n) % (design.sites or 1)

    def noise(own):
        shared = SHARED * bool(design.clusters)
        return np.sqrt(1 - shared) * own + np.sqrt(shared) * own.std() * rng.normal(size=n)[cluster]

    r = design.age or 0.0
    age = r * (2 * group - 1) + np.sqrt(1 - r**2) * rng.normal(size=n)
    if design.sites:
        means = np.r_[0, IMPACT, rng.normal(0, 0.4, design.sites - 2)]
        log_sds = np.r_[0, rng.normal(0, 0.1, design.sites - 1)]
        trait = means[site] + np.exp(log_sds[site]) * rng.normal(size=n)
    else:
        trait = IMPACT * group + 0.3 * age * bool(r) + np.exp(0.15 * group) * noise(rng.normal(size=n))
    biased, columns = list(rng.permutation(count)[: design.biased]), {}
    for item in range(count):
        loading, shift = rng.uniform(1, 2), 0.0
        if item in biased:
            odd = biased.index(item) % 2
            source = age / 2 if r and odd else group
            source = np.isin(site, rng.permutation(design.sites)[:3]) if design.sites else source
            shift = design.shift * rng.uniform(0.7, 1.3) * source * (-1 if design.balanced and odd else 1)
            loading = loading * (1 - design.loading * source)
        latent = rng.uniform(-1.2, 1) + loading * trait + shift
        latent += noise(1.5 * rng.normal(size=n) if design.continuous else rng.logistic(size=n))
        answers = latent if design.continuous else 1.0 * (latent > 0)
        columns[f"y{item + 1}"] = np.where(rng.random(n) < 0.2 * design.weighted, np.nan, answers)
    data = pd.DataFrame(columns).assign(g=group, age=age, site=[f"s{each:02}" for each in site])
    data = data.assign(cluster=cluster, weight=rng.gamma(3, size=n))
    options = "@cluster cluster\n" * bool(design.clusters) + "@weights weight\n" * design.weighted
    return f"@std_lv\n{options}f =~ y1..y{count}", data, {f"y{item + 1}" for item in biased}


def robust_scaling(model, data, items):
    """The p-values of Halpin's (2024) R-DIF test of intercepts, the method of the R package robustDIF."""
    fits = [mnlfa.fit(model, rows) for _, rows in data.groupby("g")]
    names = [[f"f=~{item}", f"{item}|t1"] for item in items]
    (_, first), (slopes, second) = (np.array([fit.parameters["est"][own] for own in names]).T for fit in fits)
    spreads = [np.array([fit.covariance.loc[own, own] for own in names]) for fit in fits]
    scalings = (first - second) / slopes

    def residuals(centre):
        gradient = np.array([centre, 1.0])
        variances = (spreads[0][:, 1, 1] + gradient @ spreads[1] @ gradient) / slopes**2
        return (scalings - centre) / np.sqrt(variances - 1 / np.sum(1 / variances)), variances

    def bisquare(centre):
        return np.clip(1 - (residuals(centre)[0] / norm.ppf(0.975)) ** 2, 0, None)

    halves = np.lib.stride_tricks.sliding_window_view(np.sort(scalings), len(items) // 2)
    best = max(np.arange(scalings.min(), scalings.max(), 0.02), key=lambda centre: np.sum(bisquare(centre) ** 3))
    centre = np.median([np.median(scalings), halves[halves.var(axis=1).argmin()].mean(), best])
    for _ in range(100):
        weights = bisquare(centre) ** 2 / residuals(centre)[1]
        centre = weights @ scalings / weights.sum() if weights.any() else centre
    return 2 * norm.sf(np.abs(residuals(centre)[0]))


def replicate(design, rng):
    model, data, biased = draw(design, rng)
    items, found = [name for name in data if name.startswith("y")], {}
    terms, target = ("site", "f~site[s01]") if design.sites else ("g,age" if design.age else "g", "f~g")

    def record(method, flagged, tests=None):
        found[method, "fdr"] = len(set(flagged) - biased) / max(len(flagged), 1)
        found[method, "power"] = len(set(flagged) & biased) / len(biased) if biased else np.nan
        if tests and target in tests.impact.index:
            lower, upper = tests.impact.loc[target, ["lower", "upper"]]
            found[method, "coverage"], found[method, "width"] = lower <= IMPACT <= upper, upper - lower

    ordinary = design.n > 50 * design.sites  # in smaller sites, fits against one set of anchors often have no maximum
    for anchors in ("auto", *["rank"] * ordinary, *["alignment"] * bool(design.sites)):
        tests = mnlfa.dif(model, data, by=terms, anchors=anchors, follow_ups=False)
        record(anchors, tests.flagged, tests)
    if biased and ordinary:
        known = mnlfa.dif(
            model, data, by=terms, anchors=[each for each in items if each not in biased], follow_ups=False
        )
        p = false_discovery_control(np.r_[known.items["p"].fillna(1), np.ones(len(items) - len(biased))])
        record("known", list(known.items["name"][p[: len(biased)] < 0.05]), known)
    if not (design.sites or design.age or design.continuous):
        record("R-DIF", np.array(items)[false_discovery_control(robust_scaling(model, data, items)) < 0.05])
    return found


def main(seed=0, replications=200, *names):
    warnings.simplefilter("ignore")
    for name in names or DESIGNS:
        design, start = DESIGNS[name], time.process_time()
        count = int(replications) // (4 if design.sites else 2 if design.n_items > 20 else 1)
        seeds = np.random.SeedSequence([int(seed), *name.encode()]).spawn(count)
        runs = pd.DataFrame([replicate(design, np.random.default_rng(each)) for each in seeds], dtype=float)
        cells = [
            f"{method} "
            + " / ".join(f"{runs[key].mean():.2f}" for key in runs if key[0] == method and key[1] != "width")
            for method in dict.fromkeys(method for method, _ in runs)
        ]
        ratios = runs["auto", "width"] / runs["known", "width"] if ("known", "width") in runs else None
        width = "" if ratios is None else f"width {ratios.mean():.2f}"
        print(f"{name:35}", *cells, width, f"({count} in {time.process_time() - start:.0f} s)", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
