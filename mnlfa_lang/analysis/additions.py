"""A fit's model with statements added, on the same rows, for their score tests."""

import numpy as np

from mnlfa_lang.analysis.record import Record
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.sample import Sample, make_sample
from mnlfa_lang.errors import DataError, OptionError
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import DESIGN_OPTIONS
from mnlfa_lang.ir.reading import extended, read


def with_additions(record: Record, additions: str) -> tuple[Model, Sample]:
    model = record.solution.model
    tree, declared = read(extended(model.source, additions), record.options)
    design = ("group", "link", "correlations", *DESIGN_OPTIONS)
    larger, table = bind(tree, record.table, declared)
    if any(getattr(larger.options, name) != getattr(model.options, name) for name in design):
        remedy = "Add only statements, to a fit that was given its options in the model or in `fit`."
        raise OptionError("the additions change the groups, the links or the kind of errors", remedy)
    sample = make_sample(larger, table)
    same_variables = (larger.factors, set(larger.items)) == (model.factors, set(model.items))
    if not same_variables or not np.array_equal(sample.rows, record.sample.rows):
        remedy = "Add only parameters among the same items and factors, on covariates that no used row lacks."
        raise DataError("the additions change the items, the factors or the rows", remedy)
    own = record.sample
    if not (own.incomplete or sample.incomplete):
        return larger, sample
    if own.covariates.levels != sample.covariates.levels or {*own.modelled} != {*sample.modelled}:
        remedy = "Fit the larger model and use `compare`, or first give the model those covariates, as in `f ~ 0*x`."
        raise DataError("the additions change the model of the missing covariates", remedy)
    return larger, sample.with_covariates_of(own)
