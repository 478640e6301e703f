"""The IR, and the names of its parts."""

from __future__ import annotations

import msgspec

from mnlfa_lang.errors import ModelError
from mnlfa_lang.ir.specification import (
    Constraint,
    Covariate,
    Definition,
    Item,
    Parameter,
    Slot,
    SlotKind,
    Specification,
    Term,
)
from mnlfa_lang.ir.table import model_table

__all__ = ["Constraint", "Covariate", "Definition", "Item", "Model", "Parameter", "Slot", "SlotKind", "Term"]


class Model(Specification, frozen=True):
    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Model:
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise ModelError(f"this is not a model's JSON: {error}", "Pass what `to_json` returned.") from None

    def __str__(self) -> str:
        return model_table(self)
