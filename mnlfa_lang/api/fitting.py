"""Fitting, compiling and comparing."""

import warnings
from typing import Any

from mnlfa_lang.api.front import ModelText, read
from mnlfa_lang.api.result import Fit
from mnlfa_lang.compiler import accuracy
from mnlfa_lang.compiler.build import build, feasible_start
from mnlfa_lang.compiler.program import Program
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.data.binding import bind, load_table
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.errors import FitWarning, ModelError, OptionError, located
from mnlfa_lang.estimation.comparison import Test, likelihood_ratio
from mnlfa_lang.estimation.solve import solve
from mnlfa_lang.ir.model import Model


def fit(model: ModelText | Model, data: Any = None, **options: Any) -> Fit:
    """Fit a model by maximum likelihood.

    `model` is text, a `Path`, a syntax tree or the IR; `data` is a DataFrame, a file's path or `Moments`, and
    defaults to the model's `@data`. Every directive is also a keyword, and `optimizer` can be any optax optimiser.
    """
    return warned(quiet_fit(model, data, options))


def quiet_fit(model: ModelText | Model, data: Any, options: dict[str, Any]) -> Fit:
    options = dict(options)
    optimizer = None if isinstance(options.get("optimizer"), str) else options.pop("optimizer", None)
    if not isinstance(model, Model):
        tree, declared = read(model, options)
        model, table = bind(tree, data, declared)
    elif options:
        raise OptionError("the IR has its options already", "Pass them to `lower`.")
    else:
        table = load_table(data, model.options)
    with located(model.source), computing():
        return Fit(solve(build(model, make_sample(model, table)), optimizer), table, options)


def warned(result: Fit) -> Fit:
    for diagnosis in result.diagnoses:
        warnings.warn(diagnosis.render(result.model.source), FitWarning, stacklevel=3)
    return result


def compile(model: Model, data: Any = None) -> Program:
    """The IR and its data to pure JAX functions of the parameter vector."""
    if not isinstance(model, Model):
        raise ModelError(f"compile takes the IR, not a {type(model).__name__}", "Call `lower` first.")
    with located(model.source), computing():
        problem = build(model, make_sample(model, load_table(data, model.options)))
        start = feasible_start(problem)
        return Program(accuracy.refine(problem.likelihood, start, margin=5).likelihood, start)


def compare(first: Fit, second: Fit, scaling: str = "auto") -> Test:
    """The likelihood-ratio test between two fits, in either order.

    Robust fits are scaled by Satorra and Bentler's 2001 factor, or by their 2010 one where that is not positive;
    `scaling` can insist on "2001" or "2010".
    """
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise OptionError("compare takes two fits", "Call `fit` on each model first.")
    with computing():
        return likelihood_ratio(first._fitted, second._fitted, str(scaling))
