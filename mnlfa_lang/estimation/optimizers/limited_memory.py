"""Limited-memory BFGS about a known information, for so many directions that Newton's factorisations would dominate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mnlfa_lang.engine.likelihood import Evaluation
from mnlfa_lang.estimation.optimizers.newton import gain_of
from mnlfa_lang.progress import Advance

Solve = Callable[[np.ndarray], np.ndarray]

LONGEST_MOVE = 2.0  # along any one direction
MOST_TRIALS = 12
LEAST_CURVATURE = 1e-3  # of what a step was expected to meet; less could make the next one endless


def maximise(
    gradient_at: Callable[[np.ndarray], Evaluation],
    vector: np.ndarray,
    basis: Any,
    solve: Solve,
    goal: float,
    steps: int,
    advance: Advance,
) -> tuple[np.ndarray, float]:
    """The last vector and its decrement, which is infinite if no step gains. `solve` divides by that information."""
    point, history, decrement = gradient_at(vector), list[tuple[np.ndarray, np.ndarray]](), np.inf
    for _ in range(steps if np.isfinite(point.loglik) else 0):
        step = _divided(point.gradient, history, solve)
        if not (decrement := float(point.gradient @ step)) >= goal:
            break
        share = min(1.0, LONGEST_MOVE / np.abs(step).max())
        for _ in range(MOST_TRIALS):
            trial = gradient_at(vector + basis @ (share * step))
            if (gain := gain_of(point, trial, share * step)) > 0:
                break
            share *= np.fmax(share * decrement / (2 * (share * decrement - gain)), 0.1)  # to the top of a parabola
        else:
            return vector, np.inf
        if (fall := point.gradient - trial.gradient) @ step > LEAST_CURVATURE * share * decrement:
            history.append((share * step, fall))
        vector, point = vector + basis @ (share * step), trial
        advance(f"objective {point.loglik:.3f}")
    return vector, decrement if decrement >= 0 else np.inf


def _divided(gradient: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray]], solve: Solve) -> np.ndarray:
    """By the information as each step and its fall in the gradient have updated it: the two-loop recursion."""
    amounts = []
    for step, fall in reversed(history):
        amounts.append(step @ gradient / (step @ fall))
        gradient = gradient - amounts[-1] * fall
    found = solve(gradient)
    if history:  # on the scale that the last step met
        step, fall = history[-1]
        found *= step @ fall / (fall @ solve(fall))
    for (step, fall), amount in zip(history, reversed(amounts)):
        found = found + (amount - fall @ found / (step @ fall)) * step
    return found
