"""Asparouhov and Muthén's (2014) alignment: the levels' means and variances that leave the simplest DIF.

They are reported against the first level's. Standard errors are by the delta method, through the minimum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mnlfa_lang.analysis.dif.anchoring.wide_fit import WideFit
from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.estimates import Function
from mnlfa_lang.analysis.dif.one_scale import OneScale, robust_root
from mnlfa_lang.analysis.dif.small_levels import SmallLevels
from mnlfa_lang.errors import OptionError
from mnlfa_lang.estimation.blocks.arrow import Elimination
from mnlfa_lang.inference.submodels import Submodels
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.ir.validation import active_slots

SMOOTHING = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)  # each minimum starts the next, which avoids most local ones
BANDWIDTH = 0.03  # the smoothing for standard errors; the loss's own curvature rests on a few near ties, and is wild


def check_alignable(candidates: Candidates) -> None:
    model, terms = candidates.model, {effect.term.text: effect.term for effect in candidates.effects}
    term, slots = next(iter(terms.values())), active_slots(model)
    one = len(terms) == len(model.covariates) == 1 and term.is_main and not term.latent
    if not (one and len(np.unique(candidates.sample.covariates.values[term.covariates[0]])) == len(term.columns) + 1):
        cause = "alignment needs one categorical covariate, and no other in the model"
        raise OptionError(cause, "Leave out the others and declare it with `@categorical`, or use the default anchors.")
    free = {row.name for row in model.parameters if row.free is not None and not row.labels}
    own = [slot for name in model.factors for slot in (Slot("intercept", name), Slot("variance", name))]
    obstacles = {
        "groups": model.group,
        "constraints or formulas": model.constraints or model.formulas,
        "cross-loadings": sum(map(len, candidates.indicators.values())) > len(candidates.items),
        "paths or higher-order factors": any(
            slot.kind in ("path", "product") or (slot.kind == "loading" and slot.target in model.factors)
            for slot in slots
        ),
        "fixed or labelled effects": candidates.held
        or not free.issuperset(slot.parameter_name(column) for slot in own for column in term.columns),
    }
    if found := [name for name, present in obstacles.items() if present]:
        raise OptionError(f"alignment cannot take a model with {found[0]}", "Use the default anchors.")


def aligned(fit: WideFit, candidates: Candidates, untested: frozenset[str]) -> OneScale:
    """From a wide fit whose factors have their origin at the first level."""
    moves = [_Factor.of(fit.models, candidates, name).aligning(fit.vector) for name in candidates.indicators]
    silent = {effect.name for effect, is_silent in zip(fit.effects, fit.silent) if is_silent}

    def align(vectors: np.ndarray) -> np.ndarray:
        changes = np.sum([move(vectors) for move in moves], axis=0)
        changes[fit.models.entries(silent)] = 0.0
        return vectors + changes

    vector, jacobian = fit.slopes(align, fit.position)
    precisions, meat = fit.precisions(fit.broad), fit.meat()
    root = Elimination(fit.information.plus(precisions)).correlated(np.eye(len(precisions)))
    # The priors count too, so that an effect about which the data say nothing stays vague.
    of_priors = root @ (root.T * np.sqrt(precisions))[:, (precisions > 0) & bool(meat)]
    plain = jacobian @ root if meat else None
    root = np.hstack([robust_root(root, fit.by_cluster, meat), of_priors])
    leverage = np.pad(fit.by_cluster.leverage, (0, of_priors.shape[1])) if fit.by_cluster else None
    effects = [each for each in candidates.effects if each.column not in untested and each.name not in silent]
    return OneScale(fit.models, effects, vector, jacobian @ root, leverage, SmallLevels(candidates), plain)


def simplicity(shapes: jax.Array, configural: jax.Array, weights: jax.Array, smoothing: float) -> jax.Array:
    """`shapes` has the later levels' means and log SDs, and `configural` intercepts and loadings [2, item, level]."""
    means, log_sds = jnp.pad(shapes.reshape(2, -1), ((0, 0), (1, 0)))
    loadings = configural[1] * jnp.exp(-log_sds)
    # The SDs' product is 1 here. Were the first one 1, the rest would grow, to shrink every difference in loadings.
    both = jnp.stack([configural[0] - means * loadings, loadings * jnp.exp(log_sds.mean())])
    losses = ((both[..., None] - both[..., None, :]) ** 2 + smoothing) ** 0.25
    return (weights[..., None] * weights[:, None] * losses).sum()


_descent = jax.jit(jax.value_and_grad(simplicity))
_curvature = jax.jit(jax.jacrev(jax.grad(simplicity), (0, 1)))


class _Factor(NamedTuple):
    """Entries of the levels' effects: on its mean and log variance [2, level], and on its items [2, item, level]."""

    models: Submodels
    baselines: list[int]  # rows: its mean, its variance and its loadings
    impact: np.ndarray
    dif: np.ndarray
    weights: np.ndarray  # [item, level]
    units: np.ndarray  # [item, 1, 1]: a continuous item's SD, lest its units decide

    @classmethod
    def of(cls, models: Submodels, candidates: Candidates, name: str) -> "_Factor":
        term, items, sample = candidates.effects[0].term, candidates.indicators[name], candidates.sample
        own = [Slot("intercept", name), Slot("variance", name)]
        loadings = [Slot("loading", item, (name,)) for item in items]

        def entries(slots: list[Slot]) -> np.ndarray:
            return np.array([models.entries(slot.parameter_name(each) for each in term.columns) for slot in slots])

        level = np.unique(sample.covariates.values[term.covariates[0]], return_inverse=True)[1]
        responses = sample.by_item(candidates.model)
        weights = np.sqrt([np.bincount(level, ~np.isnan(responses[item]) * sample.weights) for item in items])
        baselines = [models.parameters.baselines[slot, candidates.model.groups[0]] for slot in own + loadings]
        dif = np.array([entries([Slot("intercept", item) for item in items]), entries(loadings)])
        own_units = {item.name for item in candidates.model.items if item.traits.in_response_units}
        units = np.array([np.nanstd(responses[item]) if item in own_units else 1.0 for item in items])
        return cls(models, baselines, entries(own), dif, weights / weights.sum(axis=1).mean(), units[:, None, None])

    def _configural(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[2, item, level, point] with the factor standardised in every level, and the baselines [row, point]."""
        baselines = self.models.parameters.values(vectors)[self.baselines]
        mean, log_variance = np.pad(vectors[self.impact], ((0, 0), (1, 0), (0, 0)))
        intercepts, loadings = np.pad(vectors[self.dif], ((0, 0), (0, 0), (1, 0), (0, 0)))
        loadings = loadings + baselines[2:, None]
        sd = np.sqrt(baselines[1] * np.exp(log_variance))
        return np.array([intercepts + loadings * (baselines[0] + mean), loadings * sd]) / self.units, baselines

    def aligning(self, vector: np.ndarray) -> Function:
        """The change that aligns this vector, and to first order any near it."""
        from scipy.optimize import minimize

        here, shapes = self._configural(vector[:, None])[0][..., 0], np.zeros(self.impact.size)
        for smoothing in SMOOTHING:
            shapes = minimize(_descent, shapes, (here, self.weights, smoothing), "BFGS", True, tol=1e-8).x
        hessian, mixed = map(np.asarray, _curvature(shapes, here, self.weights, BANDWIDTH))
        response = -np.linalg.lstsq(hessian, mixed.reshape(len(shapes), -1))[0]

        def change(vectors: np.ndarray) -> np.ndarray:
            configural, baselines = self._configural(vectors)
            moved = shapes[:, None] + response @ (configural - here[..., None]).reshape(here.size, -1)
            (means, log_sds), sd = moved.reshape(2, self.impact.shape[1], -1), np.sqrt(baselines[1])
            configural = configural * self.units
            loadings = configural[1, :, 1:] * np.exp(-log_sds) / sd
            found = vectors.copy()
            found[self.impact] = means * sd, 2 * log_sds
            found[self.dif[0]] = configural[0, :, 1:] - loadings * (baselines[0] + means * sd)
            found[self.dif[1]] = loadings - baselines[2:, None]
            return found - vectors

        return change
