"""Lowering: a syntax tree, the options and the data's columns to the IR."""

from msgspec.structs import replace

from mnlfa_lang.errors import DataError, ModelError, OptionError, located
from mnlfa_lang.ir.lowering.blocks import read_blocks
from mnlfa_lang.ir.lowering.defaults import add_defaults
from mnlfa_lang.ir.lowering.design import with_design_columns
from mnlfa_lang.ir.lowering.formulas import read_formulas
from mnlfa_lang.ir.lowering.groups import Row, expand_groups
from mnlfa_lang.ir.lowering.items import declared_families, find_items
from mnlfa_lang.ir.lowering.levels.assignment import settle_levels
from mnlfa_lang.ir.lowering.levels.blocks import flatten_levels
from mnlfa_lang.ir.lowering.levels.links import find_levels
from mnlfa_lang.ir.lowering.modifiers import Modifiers, refuse_unsupported
from mnlfa_lang.ir.lowering.scope import Scope
from mnlfa_lang.ir.lowering.statements import Statements
from mnlfa_lang.ir.lowering.ties import tie
from mnlfa_lang.ir.model import Covariate, Item, Model, Parameter
from mnlfa_lang.ir.options import Declared
from mnlfa_lang.ir.priors.assignment import with_priors
from mnlfa_lang.ir.schema import Schema
from mnlfa_lang.ir.validation import validate
from mnlfa_lang.syntax.tree import Tree


def lower_tree(tree: Tree, schema: Schema, declared: Declared) -> Model:
    with located(tree.source):
        for relation in tree.relations:
            refuse_unsupported(relation)
        tree, stated = flatten_levels(tree, schema, declared)
        relations, scope = tree.relations, Scope(tree, schema, declared)
        levels = find_levels(tree, scope, stated)
        modifiers = Modifiers(tree, scope)
        items = find_items(tree, scope, modifiers)
        if not items:
            raise ModelError("the model has no observed response", "Add a statement such as `f =~ y1 + y2 + y3`.")
        scope.responses.update(items)
        statements = Statements(scope, items, modifiers)
        if all(block.is_for_all for block in tree.blocks):
            statements.read(relations)
            add_defaults(statements, levels)
            group = _group(scope)
        else:
            group = read_blocks(tree, statements, _group(scope), levels)
        modifiers.check_clashes()
        nesting = settle_levels(statements, levels) if levels else None

        groups = group.levels if group else (None,)
        rows = expand_groups(statements, groups)
        _drop_impossible_covariances(rows)
        labels = {label for row in rows for label in row.labels}
        found = read_formulas(relations, labels, statements.terms)
        parameters, constraints = tie(rows, found, groups)
        parameters = _fully_fixed(parameters, items) or parameters
        _check_option_columns(scope)
        _check_covariate_families(scope, items)

        model = Model(
            factors=tuple(scope.factors),
            items=tuple(items.values()),
            covariates=tuple(scope.covariates.values()),
            group=group,
            terms=tuple(statements.terms.used.values()),
            parameters=tuple(replace(row, free=None) if row.origin == "undecided" else row for row in parameters),
            formulas=tuple(found.formulas),
            definitions=tuple(found.definitions),
            constraints=tuple(constraints),
            options=with_design_columns(scope),
            source=tree.source,
            continuous=tuple(scope.continuous),
            binary_by_values=tuple(scope.binary_by_values),
            nesting=nesting,
            auxiliary=_auxiliary(Scope(tree, schema, declared), scope, items),
        )
        validate(model)
        return with_priors(model, declared)


def _group(scope: Scope) -> Covariate | None:
    name, span = scope.options.group, scope.declared.span("group")
    if name is None:
        return None
    levels = scope.levels(name, span)
    if not scope.schema.known and not levels:
        remedy = f"Give the data, or list the groups with `@levels {name} ...`."
        raise OptionError(f"the groups of {name} are unknown", remedy, span)
    if not levels:
        raise DataError(f"{name} has no values", "Choose a column that tells each row's group.", span)
    return Covariate(name, levels)


def _auxiliary(own: Scope, scope: Scope, items: dict[str, Item]) -> tuple[Covariate, ...]:
    """Read in a scope of their `own`, as they are no covariates. One that the model has is left to the model."""
    names, span = scope.listed(scope.declared.words("auxiliary")), scope.declared.span("auxiliary")
    if clash := next((name for name in names if name in items or name in scope.factors), None):
        raise OptionError(f"{clash} is in the model, so it cannot be auxiliary", "Name other columns.", span)
    return tuple(own.covariate(name, span) for name in names if name not in (*scope.covariates, scope.options.group))


def _drop_impossible_covariances(rows: list[Row]) -> None:
    """What has no variance covaries with nothing, so it gets no default covariance."""
    baselines = [(row, row.draft) for row in rows if row.draft and not row.draft.term]
    constant = {
        (draft.slot.target, row.group)
        for row, draft in baselines
        if draft.slot.kind == "variance" and row.settings.get("value", row.default) == 0
    }
    for row, draft in baselines:
        by_default = draft.slot.kind == "covariance" and not draft.written
        if by_default and any((name, row.group) in constant for name in draft.slot.variables):
            row.default, row.ties = 0.0, []


def _fully_fixed(parameters: list[Parameter], items: dict[str, Item]) -> list[Parameter] | None:
    """A scoring model gives every value, so categorical outcomes that it does not relate are unrelated."""

    def is_unwritten_pair(row: Parameter) -> bool:
        names = row.slot.variables if row.slot and row.slot.kind == "covariance" and row.origin == "default" else ()
        return any(name in items and not items[name].normal for name in names)

    rest = [row for row in parameters if not is_unwritten_pair(row)]
    return rest if all(row.free is None for row in rest) else None


def _check_option_columns(scope: Scope) -> None:
    for use in scope.declared.uses:
        if use.name in ("weights", "imputation", "id"):
            name, span = scope.require(use.words[0].text, use.words[0].span), use.words[0].span
            if name in scope.factors:
                raise OptionError(f"{use.name} needs a column, and {name} is a factor", "Name a column.", span)


def _check_covariate_families(scope: Scope, items: dict[str, Item]) -> None:
    """`@nominal site` reads as a request for dummy codes, and would otherwise fit one linear slope."""
    for name, declared in declared_families(scope).items():
        linear = name in scope.covariates and not scope.covariates[name].levels
        if linear and name not in items and declared.traits.categorical and declared.family != "binary":
            remedy = f"Write `@categorical {name}` for dummy codes, or leave it undeclared for a linear effect."
            cause = f"{name} is a covariate, and `@{declared.family}` is for items"
            raise OptionError(cause, remedy, scope.declared.span(declared.family))
