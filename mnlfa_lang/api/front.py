"""The stages that need no JAX."""

from typing import Any

from mnlfa_lang.errors import Diagnosis
from mnlfa_lang.ir.identification import check_identification
from mnlfa_lang.ir.lowering.lower import lower_tree
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.reading import ModelText, read
from mnlfa_lang.ir.schema import NO_DATA, Schema, schema_of


def lower(model: ModelText, data: Any = None, **options: Any) -> Model:
    """A syntax tree (or model text) to the IR.

    `data` is a DataFrame or a path, or only a description of the columns: their names, or a mapping from each name
    to its levels (None for a number). Without it the model's `@data` is read, if it has one.
    """
    tree, declared = read(model, options)
    if data is None and not declared.options.data:
        return lower_tree(tree, NO_DATA, declared)
    from mnlfa_lang.data.binding import bind, is_description

    if is_description(data):
        return lower_tree(tree, data if isinstance(data, Schema) else schema_of(data), declared)
    return bind(tree, data, declared)[0]


def check(model: ModelText | Model, data: Any = None, **options: Any) -> list[Diagnosis]:
    """What the model's structure shows to be unidentified, without fitting it."""
    return check_identification(model if isinstance(model, Model) else lower(model, data, **options))
