"""Normal responses: the derivatives of many rows that share a covariance matrix, from the kernel's results for a few.

Among them the conditional mean of w is affine in the responses and the design. Each slot's score is a constant plus a
scaled product of two of its coordinates, and the Hessian is affine in those products (see `gaussian`).
"""

import functools
from collections.abc import Iterator

import numpy as np

from mnlfa_lang.compiler.coefficients import Predictor
from mnlfa_lang.compiler.structure import Gaussian
from mnlfa_lang.data.compression import Rows, covariance_classes
from mnlfa_lang.engine.kernels import gaussian
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.kernels.kernel import Derivatives
from mnlfa_lang.engine.runtime.cache import compiled, kernel_for
from mnlfa_lang.engine.runtime.runner import Runner, padded

ROWS_AT_ONCE = 2048


def slot_scores(
    runner: Runner, predictor: Predictor, rows: Rows, linear: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows' positions and their scores [slot, person], until every row has come."""
    part, (classes, others) = runner.structure.gaussian, covariance_classes(rows, linear)
    first, second = gaussian.statistics(part)

    evaluate = functools.partial(_evaluate, runner, predictor)
    for some in _in_parts(others):
        yield some, evaluate(rows.design[:, some], rows.responses[:, some])[1]
    for members in classes:
        sample = np.vstack([rows.design[:, members[:ROWS_AT_ONCE]], rows.responses[:, members[:ROWS_AT_ONCE]]])
        origin = sample[:, :1]
        varying = np.flatnonzero(np.concatenate([linear, ~np.isnan(rows.responses[:, members[0]])]))
        steps = np.where((spread := sample[varying].std(axis=1)) > 0, spread, 1.0)
        probes = np.repeat(origin, 1 + len(varying), axis=1)
        probes[varying, 1 + np.arange(len(varying))] += steps
        _, scores, means, scale = evaluate(*np.split(probes, [len(rows.design)]))
        slopes, centre = (means[:, 1:] - means[:, :1]) / steps, means[:, :1]
        constant = scores[:, :1] - scale[:, :1] * centre[first] * centre[second]
        for some in _in_parts(members):
            moved = centre + slopes @ (np.vstack([rows.design[:, some], rows.responses[:, some]]) - origin)[varying]
            yield some, constant + scale[:, :1] * moved[first] * moved[second]


def summed_derivatives(
    runner: Runner, predictor: Predictor, rows: Rows, classes: list[np.ndarray], expected: bool
) -> Derivatives:
    """For each class of rows with the same slots and the same responses missing, from one Hessian."""
    logliks, scores, means, _ = _evaluate(runner, predictor, rows.design, rows.responses)

    def of_class(members: np.ndarray) -> tuple[np.ndarray, ...]:
        weights, one = rows.weights[members], rows.take(members[:1])
        gradient, total = scores[:, members] @ weights, weights.sum()
        square = means[:, members] * (weights / total) @ means[:, members].T
        given = predictor(one.design), one.responses.astype(float), square[..., None], gradient[:, None] / total
        hessian = compiled(_hessian, (runner.structure.gaussian,), (*given, np.bool_(expected)))
        return logliks[members] @ weights, gradient, total * np.asarray(hessian)[..., 0]

    return Derivatives(*(np.stack(each, axis=-1) for each in zip(*runner.devices.map(of_class, classes))))


def compile_scores(runner: Runner, n_responses: int) -> None:
    """Ahead of their use."""
    rows = np.zeros((runner.structure.n_slots, runner.size)), np.zeros((n_responses, runner.size))
    kernel_for(_kernel, (runner.structure.gaussian,), rows, tuple)


def _evaluate(runner: Runner, predictor: Predictor, design: np.ndarray, responses: np.ndarray) -> list[np.ndarray]:
    def block(start: int) -> list[np.ndarray]:
        span = slice(start, start + runner.size)
        by_row = padded(predictor(design[:, span]), runner.size), padded(responses[:, span], runner.size)
        found = runner.devices.run(_kernel, (runner.structure.gaussian,), by_row)
        return [runner.devices.fetch(each) for each in found]

    blocks = runner.devices.map(block, range(0, design.shape[1], runner.size))
    return [np.hstack(each)[..., : design.shape[1]] for each in zip(*blocks)]


def _in_parts(positions: np.ndarray) -> Iterator[np.ndarray]:
    return (positions[start : start + ROWS_AT_ONCE] for start in range(0, len(positions), ROWS_AT_ONCE))


def _kernel(part: Gaussian, slots: Array, responses: Array) -> tuple[Array, Array, Array, Array]:
    state = gaussian.condition(part, slots, responses)
    scores = gaussian.gradient(part, state, state.mean[:, None], state.mean[:, None])
    return state.loglik, scores, state.mean, state.scale


def _hessian(part: Gaussian, slots: Array, responses: Array, square: Array, scores: Array, expected: Array) -> Array:
    return gaussian.hessian(part, gaussian.condition(part, slots, responses), square, scores, expected)
