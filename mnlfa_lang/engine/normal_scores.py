"""Normal responses: the scores of many persons who share a covariance matrix, from the kernel's results for a few.

Among them the conditional mean of w is affine in the responses and the design, and each slot's score is a constant plus
a scaled product of two of its coordinates (see `gaussian`).
"""

from collections.abc import Iterator

import numpy as np

from mnlfa_lang.compiler.coefficients import Predictor
from mnlfa_lang.compiler.structure import Gaussian
from mnlfa_lang.data.compression import Rows, covariance_classes
from mnlfa_lang.engine.kernels import gaussian
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.runtime.runner import Runner, padded

ROWS_AT_ONCE = 2048


def slot_scores(
    runner: Runner, predictor: Predictor, rows: Rows, linear: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows' positions and their scores [slot, person], until every row has come."""
    part, (classes, others) = runner.structure.gaussian, covariance_classes(rows, linear)
    first, second = gaussian.statistics(part)

    def evaluate(design: np.ndarray, responses: np.ndarray) -> list[np.ndarray]:
        def block(start: int) -> list[np.ndarray]:
            span = slice(start, start + runner.size)
            by_row = padded(predictor(design[:, span]), runner.size), padded(responses[:, span], runner.size)
            return [runner.devices.fetch(each) for each in runner.devices.run(_kernel, (part,), by_row)]

        blocks = runner.devices.map(block, range(0, design.shape[1], runner.size))
        return [np.hstack(each)[:, : design.shape[1]] for each in zip(*blocks)]

    for some in _in_parts(others):
        yield some, evaluate(rows.design[:, some], rows.responses[:, some])[0]
    for members in classes:
        sample = np.vstack([rows.design[:, members[:ROWS_AT_ONCE]], rows.responses[:, members[:ROWS_AT_ONCE]]])
        origin = sample[:, :1]
        varying = np.flatnonzero(np.concatenate([linear, ~np.isnan(rows.responses[:, members[0]])]))
        steps = np.where((spread := sample[varying].std(axis=1)) > 0, spread, 1.0)
        probes = np.repeat(origin, 1 + len(varying), axis=1)
        probes[varying, 1 + np.arange(len(varying))] += steps
        scores, means, scale = evaluate(*np.split(probes, [len(rows.design)]))
        slopes, centre = (means[:, 1:] - means[:, :1]) / steps, means[:, :1]
        constant = scores[:, :1] - scale[:, :1] * centre[first] * centre[second]
        for some in _in_parts(members):
            moved = centre + slopes @ (np.vstack([rows.design[:, some], rows.responses[:, some]]) - origin)[varying]
            yield some, constant + scale[:, :1] * moved[first] * moved[second]


def _in_parts(positions: np.ndarray) -> Iterator[np.ndarray]:
    return (positions[start : start + ROWS_AT_ONCE] for start in range(0, len(positions), ROWS_AT_ONCE))


def _kernel(part: Gaussian, slots: Array, responses: Array) -> tuple[Array, Array, Array]:
    state = gaussian.condition(part, slots, responses)
    return gaussian.gradient(part, state, state.mean[:, None], state.mean[:, None]), state.mean, state.scale
