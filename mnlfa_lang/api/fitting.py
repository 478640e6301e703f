"""Fitting, compiling and comparing."""

import os
import warnings
from typing import Any

from mnlfa_lang.analysis.comparison import compare_records
from mnlfa_lang.analysis.record import Record
from mnlfa_lang.data.binding import bind, table_for
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.engine.program import Program
from mnlfa_lang.engine.quadrature import accuracy
from mnlfa_lang.engine.runtime.host import as_guest
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import FitWarning, ModelError, OptionError, located
from mnlfa_lang.estimation.problem import build, feasible_start
from mnlfa_lang.estimation.solve import solve
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.reading import ModelText, read
from mnlfa_lang.results.fit import Fit


def fit(model: ModelText | Model, data: Any = None, **options: Any) -> Fit:
    """Fit a model by maximum likelihood.

    `model` is text, a `Path`, a syntax tree or the IR; `data` is a DataFrame, a file's path or `Moments`, and
    defaults to the model's `@data`. Every directive is also a keyword, and `optimizer` can be any optax optimiser.
    """
    return warned(quiet_fit(model, data, options))


def quiet_fit(model: ModelText | Model, data: Any, options: dict[str, Any], origin: Any = None) -> Fit:
    """`origin` is the file that the data came from, if they have been read already."""
    options = dict(options)
    optimizer = None if isinstance(options.get("optimizer"), str) else options.pop("optimizer", None)
    if not isinstance(model, Model):
        tree, declared = read(model, options)
        model, table = bind(tree, data, declared)
    elif options:
        raise OptionError("the IR has its options already", "Pass them to `lower`.")
    else:
        table = table_for(model, data)
    with located(model.source), computing():
        fitted = solve(build(model, make_sample(model, table)), optimizer)
    paths = [each for each in (data, origin, model.options.data) if isinstance(each, str | os.PathLike)]
    return Fit(Record.of(fitted, table, options, [*paths, model.source.path]))


def warned(result: Fit) -> Fit:
    for diagnosis in result.diagnoses:
        warnings.warn(diagnosis.render(result.model.source), FitWarning, stacklevel=3)
    return result


def compile(model: Model, data: Any = None) -> Program:
    """The IR and its data to pure JAX functions of the parameter vector."""
    if not isinstance(model, Model):
        raise ModelError(f"compile takes the IR, not a {type(model).__name__}", "Call `lower` first.")
    with located(model.source), as_guest(), computing():
        problem = build(model, make_sample(model, table_for(model, data)))
        start = feasible_start(problem)
        return Program(accuracy.refine(problem.likelihood.with_plan(shared=None), start, margin=5).likelihood, start)


def compare(first: Fit, second: Fit, scaling: str = "auto") -> Test:
    """The likelihood-ratio test between two fits, in either order.

    Robust fits are scaled by Satorra and Bentler's 2001 factor, or by their 2010 one where that is not positive;
    `scaling` can insist on "2001" or "2010".
    """
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise OptionError("compare takes two fits", "Call `fit` on each model first.")
    with computing():
        return compare_records(first.record, second.record, str(scaling))
