"""The options of a sampling design, with their columns spelled out."""

from dataclasses import replace

from mnlfa_lang.errors import OptionError, listing
from mnlfa_lang.ir.lowering.scope import Scope
from mnlfa_lang.ir.options import Options
from mnlfa_lang.ir.replicates import SETTINGS, is_setting, replicate_scheme
from mnlfa_lang.syntax.parser import split_words
from mnlfa_lang.syntax.tree import Word


def with_design_columns(scope: Scope) -> Options:
    options = scope.options
    for use in (use for use in scope.declared.uses if use.name == "plausible_values"):
        if use.words[1].text not in scope.position:  # the data are read without them if they have the name itself
            scope.require(use.words[1].text.partition("..")[0], use.words[1].span)
    cluster = options.cluster and identifying_columns(scope, "cluster")  # unless it only names the level-2 units
    options = replace(options, cluster=cluster, strata=identifying_columns(scope, "strata"))
    options = replace(options, one_row_per=identifying_columns(scope, "one_row_per"))
    complete = {name: word for word in scope.declared.words("complete") for name in scope.listed([word])}
    options = replace(options, complete=tuple(_columns(scope, "complete", complete)))
    return replace(options, replicate_weights=_replicate_words(scope)) if options.replicate_weights else options


def identifying_columns(scope: Scope, option: str) -> str | tuple[str, ...] | None:
    """A keyword's or a flag's one text is a column's name if it can be, and otherwise lists several."""
    words = scope.declared.words(option)
    if len(words) == 1 and not scope.schema.open and not scope.is_variable(words[0].text):
        parts = [Word(part.text, words[0].span) for part in split_words(words[0].text)]
        words = parts if parts and scope.is_variable(parts[0].text) else words
    names = tuple(_columns(scope, option, {scope.require(word.text, word.span): word for word in words}))
    return names if len(names) > 1 else next(iter(names), None)


def _replicate_words(scope: Scope) -> tuple[str, ...]:
    words, span = scope.declared.words("replicate_weights"), scope.declared.span("replicate_weights")
    named = [word for word in words if not is_setting(word.text)]
    for word in named:
        if "=" in word.text and word.text not in scope.position:
            remedy = f"They take {listing(SETTINGS)}, without spaces, as in method=fay."
            raise OptionError(f"{word.text} is not a setting of replicate weights", remedy, word.span)
    columns = _columns(scope, "replicate_weights", {name: word for word in named for name in scope.listed([word])})
    if scope.options.weights in columns:
        cause = f"{scope.options.weights} is both the weight and a replicate weight"
        raise OptionError(cause, "Leave it out of the replicates.", span)
    spelled_out = (*columns, *(word.text for word in words if is_setting(word.text)))
    replicate_scheme(spelled_out, span)
    return spelled_out


def _columns(scope: Scope, option: str, named: dict[str, Word]) -> list[str]:
    for name, word in named.items():
        if name in scope.factors:
            raise OptionError(f"{option} needs a column, and {name} is a factor", "Name a column.", word.span)
    return list(named)
