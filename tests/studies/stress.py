"""The stress study: `python tests/studies/stress.py [FIRST STOP [LOG]]` judges the cases with those seeds.

Each case is fitted as a user would, from the default start and in raw units. The judge fits the same model in standard
units from the true values, and a structural one from several other starts as well. docs/robustness.md defines the
verdicts. Each verdict is appended to LOG, and seeds that are there already are not run again.
"""

import contextlib
import os
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from cases import CASES_A_STRUCTURE, draw_case
from structures import draw_structural_case

import mnlfa_lang as mnlfa
from mnlfa_lang.engine.quadrature.accuracy import allowed_error
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.estimation.solve import solve_from

GOOD = ("optimum", "diagnosed", "refused")
OTHER_STARTS = 4
SECONDS_A_CASE = 60  # of processor time
LARGEST_LOG_VARIANCE = 400  # a double ends at exp(709), and a standard error needs the square


def is_first_order(seed):
    """The first thousand are, and a fifth of the later shapes."""
    return seed < 1000 or seed // CASES_A_STRUCTURE % 5 == 0


def attempt(text, data):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", mnlfa.FitWarning)
        try:
            fit = mnlfa.fit(text, data)
        except mnlfa.MnlfaError as error:
            return error
        assert len(fit.parameters)
        return fit


def is_maximum(fit):
    """Along lines measured in standard errors, the log-likelihood's slope must be 0 and its curvature -1."""
    root, loglik = fit.record.solution.root, fit.record.fitted.likelihood.loglik
    least_known = np.linalg.svd(np.linalg.lstsq(fit.record.fitted.basis, root)[0])[2][0]
    lines = [least_known, *np.random.default_rng(0).normal(size=(2, root.shape[1]))]
    with computing():
        centre = loglik(fit.vector)

        def holds(line, step, straight):
            """`straight` marks the variances that move in a line on their reported scale, not as logarithms."""
            move = step * root @ line / np.linalg.norm(line)
            if (np.abs(move[straight]) >= 1).any():
                return False
            moves = (np.log1p(each, out=each, where=straight) for each in (1 * move, -move))
            up, down = (loglik(fit.vector + each) for each in moves)
            return abs(up - down) / (2 * step) < 0.1 and abs((up - 2 * centre + down) / step**2 + 1) < 0.1

        is_log = fit.record.fitted.likelihood.parameters.is_log
        ways = [(step, straight) for straight in (is_log & False, is_log) for step in (0.03, 1e-3, 1e-4, 1e-5)]
        return all(any(holds(line, *way) for way in ways) for line in lines)


def errors_agree(case, fit, reference):
    """Standardised loadings and correlations at the covariates' centre depend on neither the units nor the marker."""
    used = [covariate.name for covariate in fit.model.covariates]
    found, expected = (
        each.standardized(data[used].iloc[[np.hypot(case.plain["x"], case.plain["z"]).argmin()]]).set_index("name")[
            "se"
        ]
        if used
        else each.standardized()["se"]
        for each, data in ((fit, case.raw), (reference, case.plain))
    )
    names = [name for name in found.index if "=~" in name or "~~" in name]
    known = np.isfinite(found[names] + expected[names])
    return np.allclose(found[names][known], expected[names][known], rtol=0.05, atol=1e-4)


def baseline_overflows(case, reference):
    """Whether a variance, carried from the data to where the raw covariates are 0, is beyond floating point."""
    zero = {name: -mean / sd for name, (mean, sd) in case.units.items() if name in ("x", "z")}
    zero["x^2"], logs = zero["x"] ** 2, Counter()
    for name, est in reference.parameters["est"].items():
        left, _, term = name.partition("~")
        logs[left] += est * zero[term] if left.startswith("var(") and term in zero else 0
    return max(map(abs, logs.values())) > LARGEST_LOG_VARIANCE


def best_of_starts(fit, reference, seed):
    """The highest proper maximum from the true start and from variances, correlations and slopes drawn at random."""
    rng, fitted = np.random.default_rng([4, seed]), reference.record.fitted
    parameters, found = fitted.likelihood.parameters, [reference.loglik] * reference.trustworthy
    slopes = np.array([parameters.rows[at].slot.kind in ("loading", "path") for at in parameters.first_rows])
    for _ in range(OTHER_STARTS if fitted.likelihood.structure.closed_form else 1):
        size, vector = parameters.size, np.clip(fit.vector, -3, 3)
        vector = np.where(slopes, vector * rng.uniform(0.5, 1.5, size), fit.vector)
        vector = np.where(parameters.is_log, np.clip(fit.vector, -5, 1) + rng.normal(0, 1, size), vector)
        with computing(), contextlib.suppress(mnlfa.ModelError):
            solution = solve_from(fitted, np.where(parameters.is_z, rng.normal(0, 0.2, size), vector)).solution
            found += [solution.loglik] * solution.trustworthy
    return max(found, default=-np.inf)


def judge_structural(seed):
    case = draw_structural_case(seed)
    fit, reference = attempt(case.text, case.raw), attempt(case.truth, case.raw)
    if isinstance(fit, mnlfa.MnlfaError) or isinstance(reference, mnlfa.MnlfaError):
        return "refused" if getattr(fit, "cause", 0) == getattr(reference, "cause", 1) else "missed", str(fit)
    lead, likelihood = fit.loglik - best_of_starts(fit, reference, seed), fit.record.fitted.likelihood
    slack = 0.001 if likelihood.structure.closed_form else 2 * allowed_error(likelihood)
    said = f"{lead:+.3f} {sorted({str(each.kind) for each in fit.diagnoses})}"
    if not fit.trustworthy:
        return "diagnosed" if lead > slack else "missed", said
    if lead < -slack:
        return "false convergence", said
    if not (fit.diagnoses or is_maximum(fit)):  # at a boundary the curvature is one-sided
        return "false convergence", f"{said}: finite differences disagree"
    return "optimum", said


def judge(seed):
    """The verdict, and what the fit said."""
    if not is_first_order(seed):
        return judge_structural(seed)
    case = draw_case(seed)
    fit, reference = attempt(case.text, case.raw), attempt(case.truth, case.plain)
    if isinstance(fit, mnlfa.MnlfaError):
        if isinstance(reference, mnlfa.MnlfaError):
            return "refused" if reference.cause == fit.cause else "missed", fit.cause
        return "refused" if "range of numbers" in fit.cause and baseline_overflows(
            case, reference
        ) else "missed", fit.cause
    if isinstance(reference, mnlfa.MnlfaError):
        return "unjudged", reference.cause
    jacobian = sum(case.raw[name].count() * np.log(sd) for name, (_, sd) in case.units.items() if name not in "xz")
    lead = fit.loglik + jacobian - reference.loglik
    likelihood = fit.record.fitted.likelihood
    slack = 0.001 if likelihood.structure.closed_form else 2 * allowed_error(likelihood)
    slack = max(
        slack, *(3 * each.record.solution.integration_error for each in (fit, reference) if each.trustworthy), 0
    )
    said = f"{lead:+.3f} {sorted({each.kind for each in fit.diagnoses})}"
    said += f", from the truth {sorted({each.kind for each in reference.diagnoses})}"
    if not fit.trustworthy:
        return "diagnosed" if not reference.trustworthy or lead > slack else "missed", said
    if lead < -slack:
        return "false convergence", said
    errors = fit.record.solution.integration_error + reference.record.solution.integration_error
    same = reference.trustworthy and lead < 0.001 + 3 * errors  # otherwise the fit has found a higher maximum
    if same and not errors_agree(case, fit, reference):
        return "false convergence", f"{said}: the standard errors differ"
    # Far from the data the parameters are too curved for finite differences, so the equivalent fit stands in.
    if not (is_maximum(fit) or (same and is_maximum(reference))):
        return "false convergence", f"{said}: finite differences disagree"
    return "optimum", said


def _give_up(*_):
    raise TimeoutError


def timed(seed):
    """One line: the seed, its processor time, its verdict and what the fit said."""
    started = time.process_time()
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE, 1)  # repeats, as JAX can swallow an exception
    try:
        verdict, said = judge(seed)
    except TimeoutError:
        verdict, said = "too slow", ""
    except Exception:
        verdict, said = "traceback", traceback.format_exc()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return f"{seed}\t{time.process_time() - started:.1f} s\t{verdict}\t{' '.join(said.split())}"


def main(seeds, log=os.devnull):
    with Path(log).open("a+", buffering=1) as file:
        file.seek(0)
        lines = {int(line.split()[0]): line for line in file}
        for seed in (seed for seed in seeds if seed not in lines):
            if seed % CASES_A_STRUCTURE == 0:
                jax.clear_caches()
            lines[seed] = timed(seed)
            print(lines[seed], file=file)
            print(lines[seed], flush=True)
    fields = [lines[seed].split("\t") for seed in seeds]
    minutes = sum(float(each[1].removesuffix(" s")) for each in fields) / 60
    print(dict(Counter(each[2] for each in fields)), f"in {minutes:.1f} minutes of processor time")


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:3] or (0, 1000))), *sys.argv[3:])
