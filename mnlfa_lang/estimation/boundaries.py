"""A variance of 0 or a correlation of 1: shown to be a maximum on the natural scale, or left.

A logarithm or Fisher's z flattens the likelihood near its bound, so an optimiser can come to rest there although the
likelihood still rises. At a true maximum the gradient by the covariance matrix has no positive eigenvalue (the
Karush-Kuhn-Tucker condition). Where it has one, adding a little of that eigenvector's square leads uphill and inside.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.estimation.diagnostics.diagnosis import Extremes
from mnlfa_lang.estimation.diagnostics.weak_factors import other_starts, weak_factors
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.optimizers.objective import ValuedObjective
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.graph import components
from mnlfa_lang.ir.model import Slot

# Both are shares of each variable's variance.
JUST_INSIDE = 1e-6  # where the gradient is taken
STEP_SIZES = np.geomspace(1, 1e-6, 13)
LEAST_GAIN = 1e-5  # in the log-likelihood, for a restart to count
MAX_ROUNDS = 8


class Maximum(Protocol):
    @property
    def vector(self) -> np.ndarray: ...
    @property
    def loglik(self) -> float: ...
    @property
    def converged(self) -> bool: ...


Found = TypeVar("Found", bound=Maximum)


def leave_false_boundary(
    likelihood: Likelihood,
    found: Found,
    start: np.ndarray,
    units: dict[str, float],
    maximise: Callable[[np.ndarray], Found],
    objective: ValuedObjective | None = None,
    noise: float = 0.0,
) -> Found:
    """`found`, or a higher maximum that `maximise` reaches from inside. `start` is a vector far from any boundary.

    `objective` is what it maximises, if that is not the likelihood. A gain within the integration's `noise` is none.
    """
    for _ in range(MAX_ROUNDS):
        edges = Extremes(likelihood, found.vector, units).edges
        ways = _ways_inside(likelihood, objective or likelihood, found, start, units, edges, noise) if edges else ()
        weak = weak_factors(likelihood, found.vector, units, edges)
        for inside in chain(ways, *(other_starts(likelihood, found.vector, each) for each in weak)):
            other = maximise(inside)
            gain = other.loglik - found.loglik
            if gain > LEAST_GAIN + noise or (gain > -LEAST_GAIN - noise and other.converged and not found.converged):
                found = other
                break
        else:
            break
    return found


def _ways_inside(
    likelihood: Likelihood,
    objective: ValuedObjective,
    found: Maximum,
    start: np.ndarray,
    units: dict[str, float],
    edges: Collection[Slot],
    noise: float,
) -> Iterator[np.ndarray]:
    """The steepest way, if it rises. Then a fresh start of those slots, which serves effects and formulas too."""
    parameters = likelihood.parameters
    slots = _linked_slots(parameters, edges)
    uphill = list(_along_gradient(objective, parameters, found.vector, slots, units))
    heights = [objective.loglik(each) for each in uphill]
    if uphill and max(heights) > found.loglik + noise:
        yield uphill[int(np.argmax(heights))]
    expressions = (parameters.natural[at] for at, row in enumerate(parameters.rows) if row.slot in slots)
    entries = [int(leaf.value) for each in expressions for leaf in leaves(each) if leaf.op == "entry"]
    afresh = np.where(np.isin(np.arange(len(start)), entries), start, found.vector)
    # With random effects a variance of 0 is common and a restart is dear, so the gradient's word is taken if it can be.
    varying = any(row.slot in slots and (row.term or row.formula) for row in parameters.rows)
    settled = likelihood.model.nesting and not varying and found.converged
    if entries and not settled and np.isfinite(objective.loglik(afresh)):
        yield afresh


def _linked_slots(parameters: Parameters, edges: Collection[Slot]) -> set[Slot]:
    """With the variances and covariances of every block of the covariance matrix that has one of them."""
    spreads = {row.slot for row in parameters.rows if row.slot and row.value != 0}
    spreads = {slot for slot in spreads if slot.kind in ("variance", "covariance")}
    pairs = [(slot.target, slot.variables[-1]) for slot in spreads]
    blocks = components(sorted({name for pair in pairs for name in pair}), pairs)
    at_edge = {slot.target for slot in edges}
    names = {name for block in blocks if at_edge.intersection(block) for name in block}
    return {*edges, *(slot for slot in spreads if slot.target in names)}


def _along_gradient(
    objective: ValuedObjective, parameters: Parameters, vector: np.ndarray, slots: set[Slot], units: dict[str, float]
) -> Iterator[np.ndarray]:
    """Vectors at several distances along the top eigenvector of the gradient by the baseline covariance matrix.

    Others move a root of that matrix uphill. Beside a variance of 0, that changes a covariance at far less cost.
    """
    rows, cells, scales = _covariance_cells(parameters, slots, units)
    if not len(rows):
        return
    with np.errstate(all="ignore"):
        values = parameters.values(vector)

    def moved(change: np.ndarray) -> np.ndarray:
        changed = values.copy()
        changed[rows] += change * scales
        with np.errstate(all="ignore"):
            return np.where(np.isin(np.arange(len(vector)), entries), parameters.vector(changed), vector)

    entries, entry_of, uses = np.unique(parameters.index[rows], return_inverse=True, return_counts=True)
    on_diagonal = cells[0] == cells[1]
    # Where both variances are fixed, only the covariance can give way.
    nudge = JUST_INSIDE * np.where(on_diagonal, 1.0, -values[rows] / scales)
    if not np.isfinite(inside := moved(nudge)).all():
        return
    axes = np.eye(len(vector))[:, entries]
    jacobian = slopes(parameters.values, inside, axes)[1][parameters.first_rows[entries]]
    point = objective.evaluate(inside, axes)
    if not (np.isfinite(point.loglik) and np.isfinite(jacobian).all()):
        return
    by_entry = np.linalg.lstsq(jacobian.T, point.gradient, rcond=1e-300)[0] / uses
    gradient, covariance = np.zeros((2, cells.max() + 1, cells.max() + 1))
    gradient[cells[0], cells[1]] = by_entry[entry_of] * scales
    gradient += gradient.T
    covariance[cells[0], cells[1]] = covariance[cells[1], cells[0]] = values[rows] / scales + nudge
    sizes, directions = np.linalg.eigh(gradient)
    for size in STEP_SIZES if sizes[-1] > 0 else ():
        turn = np.eye(len(sizes)) + size * gradient / np.abs(sizes).max()
        for change in (size * np.outer(directions[:, -1], directions[:, -1]), turn @ covariance @ turn - covariance):
            if np.isfinite(candidate := moved(nudge + change[cells[0], cells[1]])).all():
                yield candidate


def _covariance_cells(
    parameters: Parameters, slots: set[Slot], units: dict[str, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The free baselines of the slots, their places [2, row] in one matrix for all groups, and their units."""
    places: dict[object, int] = {}
    rows, cells, scales = [], [], []
    for at, row in enumerate(parameters.rows):
        if row.slot and row.slot in slots and not row.term and row.free is not None:
            is_extra = row.slot.kind == "extra"  # a dispersion, say, which stands alone
            first, second = row.slot.target, row.slot.variables[-1]
            pair = (row.slot, row.slot) if is_extra else (first, second)
            rows.append(at)
            cells.append([places.setdefault((each, row.group), len(places)) for each in pair])
            scales.append(1.0 if is_extra else units[first] * units[second])
    return np.array(rows, int), np.array(cells, int).reshape(-1, 2).T, np.array(scales)
