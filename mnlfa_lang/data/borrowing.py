"""Items that a whole group never got, as in pooled studies."""

from msgspec.structs import replace

from mnlfa_lang.data.table import Table
from mnlfa_lang.ir.model import Model, Parameter


def with_borrowed_items(model: Model, table: Table) -> Model:
    """Such a group takes the item's free parameters from the first that got it, which changes no likelihood."""
    if not model.group:
        return model
    codes = table.codes(model.group.name, model.group.levels)
    given = {item.name: set(codes[~table.absent(item.name)]) for item in model.items if table.absent(item.name).any()}
    # A gap in an item that predicts others is integrated over, so its parameters still matter.
    predictors = {name for slot in model.slots if slot.kind != "covariance" for name in slot.sources}
    position = {group: at for at, group in enumerate(model.groups)}

    def is_idle(row: Parameter) -> bool:
        names = (name for name in row.slot.variables if name in given and name not in predictors) if row.slot else ()
        return any(position[row.group] not in given[name] for name in names)

    if len(informed := [row for row in model.parameters if not is_idle(row)]) == len(model.parameters):
        return model
    lenders, known = {(row.slot, row.term): row for row in reversed(informed)}, {row.free for row in informed}

    def borrowed(row: Parameter) -> Parameter:
        lender = lenders.get((row.slot, row.term))
        if row.free is None or row.free in known or row.labels or not lender or lender.formula:
            return row
        if row.slot and row.slot.kind == "covariance":  # a tie would bound the lender's by this group's variances
            return replace(row, free=None, value=0.0, start=None, lower=None, upper=None, prior=None)
        return replace(lender, name=row.name, group=row.group, labels=())

    rows = list(map(borrowed, model.parameters))
    numbers = {free: at for at, free in enumerate(dict.fromkeys(row.free for row in rows if row.free is not None))}
    return replace(
        model, parameters=tuple(row if row.free is None else replace(row, free=numbers[row.free]) for row in rows)
    )
