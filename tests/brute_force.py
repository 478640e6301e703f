"""Each row's likelihood from the model's equations alone: SciPy's densities on a dense, fixed grid."""

import numpy as np
from scipy import special, stats


def integrate(conditional, mean, covariance, nodes=81, reach=7.0):
    """log of the integral of exp(conditional(factors)) over a normal prior; `factors` is [factor, point]."""
    size = len(mean)
    z = np.stack(np.meshgrid(*[np.linspace(-reach, reach, nodes)] * size, indexing="ij")).reshape(size, -1)
    weights = stats.norm.logpdf(z).sum(axis=0) + size * np.log(2 * reach / (nodes - 1))
    return special.logsumexp(conditional(np.array(mean)[:, None] + np.linalg.cholesky(covariance) @ z) + weights)


def log_density(family, y, predictor, value, link="logit"):
    """`value(name)` gives the item's own parameters, such as "|t1", or None if it has no such one."""
    if np.isnan(y):
        return 0.0
    thresholds = [t for k in range(1, 9) if (t := value(f"|t{k}")) is not None]
    if family in ("binary", "ordinal"):
        cdf = special.expit if link == "logit" else special.ndtr
        cuts = [-np.inf, *thresholds, np.inf]
        return np.log(np.maximum(cdf(predictor - cuts[int(y)]) - cdf(predictor - cuts[int(y) + 1]), 1e-300))
    if family in ("gpcm", "nominal"):
        scores = [value(f"|s{k}") if value(f"|s{k}") is not None else k for k in range(len(thresholds) + 1)]
        logits = np.outer(scores, predictor) - np.cumsum([0, *thresholds])[:, None]
        return special.log_softmax(logits, axis=0)[int(y)]
    if family == "poisson":
        return stats.poisson.logpmf(y, np.exp(predictor))
    if family == "negbin":
        size = 1 / value("|dispersion")
        return stats.nbinom.logpmf(y, size, size / (size + np.exp(predictor)))
    normal = stats.norm(predictor, np.sqrt(value("variance")))
    if family == "censored" and y in (0, 2):
        return normal.logcdf(y) if y == 0 else normal.logsf(y)
    return normal.logpdf(y)


def rectangle(lower, upper, correlations, nodes=60):
    """P(lower < z < upper) for correlated standard normals [variable, point], by conditioning on one after another."""
    if len(lower) < 2:
        return (special.ndtr(upper) - special.ndtr(lower)).prod(axis=0)
    x, weights = np.polynomial.legendre.leggauss(nodes)
    low, high = np.clip([lower[0], upper[0]], -7, 7)
    z = low[:, None] + (high - low)[:, None] * (x + 1) / 2
    slopes = correlations[1:, 0]
    rest = correlations[1:, 1:] - np.outer(slopes, slopes)
    sd = np.sqrt(np.diag(rest))
    limits = ((limit[1:, :, None] - slopes[:, None, None] * z) / sd[:, None, None] for limit in (lower, upper))
    inner = rectangle(*(each.reshape(len(sd), -1) for each in limits), rest / sd / sd[:, None], nodes)
    return (inner.reshape(z.shape) * stats.norm.pdf(z)) @ weights * (high - low) / 2


def item_logliks(model, values, row, factors):
    """The sum over items, for models whose only covariate is x. `factors` maps names to values at the points."""
    total = 0.0
    for item in model.items:
        y = item.name

        def value(name, y=y):
            if name == "variance":
                return values[f"{y}~~{y}"] * np.exp(values.get(f"var({y})~x", 0) * row["x"])
            effect = values.get(f"threshold({y},{name[2:]})~x", 0) * row["x"] if name.startswith("|t") else 0
            return values[y + name] + effect if y + name in values else None

        predictor = values.get(f"{y}~1", 0) + values.get(f"{y}~x", 0) * row["x"]
        for name, points in factors.items():
            loading = values.get(f"{name}=~{y}", 0) + values.get(f"loading({name},{y})~x", 0) * row["x"]
            predictor = predictor + (loading + values.get(f"{y}~{name}", 0)) * points
        total = total + log_density(item.family, row[y], predictor, value, model.options.link)
    return total


def prior(model, values, row):
    """The factors' means and covariance matrix, with any higher-order loadings and paths."""
    names, x = model.factors, row["x"]

    def correlation(f, g):
        covariance = values.get(f"{f}~~{g}", values.get(f"{g}~~{f}", 0))
        baseline = covariance / np.sqrt(values[f"{f}~~{f}"] * values[f"{g}~~{g}"])
        effect = values.get(f"cor({f},{g})~x", values.get(f"cor({g},{f})~x", 0))
        return 1.0 if f == g else np.tanh(np.arctanh(baseline) + effect * x)

    sd = np.sqrt([values[f"{f}~~{f}"] * np.exp(values.get(f"var({f})~x", 0) * x) for f in names])
    slopes = [
        [values.get(f"{g}=~{f}", values.get(f"{f}~{g}", 0)) + values.get(f"{f}~{g}:x", 0) * x for g in names]
        for f in names
    ]
    total = np.linalg.inv(np.eye(len(names)) - slopes)
    residual = np.array([[correlation(f, g) for g in names] for f in names]) * np.outer(sd, sd)
    return total @ [values[f"{f}~1"] + values.get(f"{f}~x", 0) * x for f in names], total @ residual @ total.T
