"""What the structure alone shows to be unidentified. The information matrix finds the rest after a fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from mnlfa_lang.errors import Diagnosis, DiagnosisKind, listing
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.model import Model, Parameter, Slot

KIND = DiagnosisKind.NOT_IDENTIFIED


def check_identification(model: Model) -> list[Diagnosis]:
    table = _Table(model)
    checks = (_scale, _origin_and_anchors, _too_few_indicators)
    found = [diagnosis for factor in model.constructs for check in checks for diagnosis in check(table, factor)]
    return list({diagnosis.cause: diagnosis for diagnosis in found}.values())


class _Table:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.items = {item.name: item for item in model.items}
        self.rows = {(row.slot, row.term, row.group): row for row in model.parameters if row.slot}
        self.about: dict[str, list[Parameter]] = defaultdict(list)
        for (slot, _, _), row in self.rows.items():
            for name in dict.fromkeys(slot.variables):
                self.about[name].append(row)
        self.uses = Counter(row.free for row in model.parameters)
        entries = [entry.expression for entry in model.formulas] + [entry.expression for entry in model.constraints]
        labels = {leaf.name for expression in entries for leaf in leaves(expression)}
        self.constrained = {row.free for row in model.parameters if labels & set(row.labels)}
        self.constrained |= {row.free for row in model.parameters if row.has_own_prior}

    def loose(self, row: Parameter | None) -> bool:
        """Free, and held by no tie, constraint or prior."""
        return bool(row and row.free is not None and self.uses[row.free] == 1 and row.free not in self.constrained)

    def slopes(self, factor: str, group: str | None) -> list[Parameter]:
        """The baselines of the loadings and paths that leave a factor."""
        return [
            row
            for row in self.about[factor]
            if row.slot and row.slot.kind in ("loading", "path") and row.slot.sources == (factor,)
            if not row.term and row.group == group and row.value != 0
        ]

    def shifts_freely(self, name: str, term: str, group: str | None) -> bool:
        if self.loose(self.rows.get((Slot("intercept", name), term, group))):
            return True
        item = self.items.get(name)
        slots = item.extra_slots if item and item.traits.categorical else []
        return bool(slots) and all(self.loose(self.rows.get((slot, term, group))) for slot in slots)


def _where(group: str | None) -> str:
    return f" in the group {group}" if group else ""


def _scale(table: _Table, factor: str) -> Iterator[Diagnosis]:
    """Rescaling the factor, in one group or in all, changes nothing unless something fixed or tied is in the way."""
    groups = table.model.groups
    about = (row for name in sorted(table.model.with_effects(factor)) for row in table.about[name])
    scaled = [
        row
        for row in dict.fromkeys(about)
        if row.slot and row.slot not in table.model.links
        if not (row.term and row.slot.kind in ("variance", "covariance"))
    ]
    for chosen in dict.fromkeys([groups, *((group,) for group in groups)]):
        rows = [row for row in scaled if row.group in chosen]
        inside = Counter((row.free, row.slot and row.slot.kind) for row in rows)
        held = any(
            row.value != 0
            if row.free is None
            else row.free in table.constrained or inside[row.free, row.slot and row.slot.kind] < table.uses[row.free]
            for row in rows
        )
        if not held:
            slopes = table.slopes(factor, chosen[0])
            remedy = f"Fix one of its loadings at 1, or its variance with `{factor} ~~ 1*{factor}`."
            cause = f"the factor {factor} has no scale{_where(chosen[0] if chosen != groups else None)}"
            names = tuple(row.name for row in rows if row.free is not None)
            yield Diagnosis(KIND, cause, remedy, names, slopes[0].span if slopes else None)
            return


def _origin_and_anchors(table: _Table, factor: str) -> Iterator[Diagnosis]:
    for row in table.about[factor]:
        is_slope = row.slot and row.slot.kind in ("loading", "path") and row.slot.sources == (factor,)
        if is_slope and row.term and row.value:
            return  # it multiplies a covariate, as a random slope does, and no intercept can stand in for its mean
    for row in table.about[factor]:
        if not (row.slot and row.slot.kind in ("intercept", "variance") and table.loose(row)):
            continue
        slopes = [slope.slot for slope in table.slopes(factor, row.group) if slope.slot]
        targets = [slot.target for slot in slopes]
        if row.slot.kind == "intercept" and all(table.shifts_freely(name, row.term, row.group) for name in targets):
            if not row.term:
                cause = (
                    f"the factor {factor} has no origin{_where(row.group)}: its mean and all its intercepts are free"
                )
                yield Diagnosis(KIND, cause, "Fix its mean or one intercept at 0.", (row.name,), row.span)
                continue
            moderated = f"the mean of {factor} and the intercepts"
        elif row.term and row.slot.kind == "variance":
            if not all(table.loose(table.rows.get((slot, row.term, row.group))) for slot in slopes):
                continue
            moderated = f"the variance of {factor} and the loadings"
        else:
            continue
        cause = f"{row.term} moderates {moderated} of all its items ({listing(targets)}), so there is no anchor"
        remedy = f"Leave {row.term} out of at least one item (two is safer), or out of the factor."
        yield Diagnosis(KIND, cause, remedy, (row.name,), row.span)


def _too_few_indicators(table: _Table, factor: str) -> Iterator[Diagnosis]:
    """A lone factor has only its indicators' covariances to go on."""
    if table.model.group:
        return
    loadings = table.slopes(factor, None)
    names = {factor, *(row.slot.target for row in loadings if row.slot)}
    normal = all(name in table.items and table.items[name].normal for name in names - {factor})
    if len(loadings) not in (1, 2) or not normal:
        return
    rows = {row for name in names for row in table.about[name] if row.value != 0}
    if any(row.term or (row.slot and not names >= set(row.slot.variables)) for row in rows):
        return
    free = [row for row in rows if row.slot and row.slot.kind != "intercept" and table.loose(row)]
    if len(free) > len(loadings) * (len(loadings) + 1) // 2:
        cause = f"the factor {factor} has too few indicators ({len(loadings)}) to stand alone"
        remedy = "Add an indicator, fix its loadings, or relate it to another factor or a covariate."
        yield Diagnosis(KIND, cause, remedy, tuple(sorted(row.name for row in free)), loadings[0].span)
