"""Each command, as a thin call to the Python interface. Each returns its exit status."""

import json
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mnlfa_lang as mnlfa
from mnlfa_lang.errors import Diagnosis, ModelError, OptionError, Source
from mnlfa_lang.ir.options import option_table
from mnlfa_lang.syntax.parser import split_words
from mnlfa_lang.syntax.tree import Word

UNFORMATTED, UNTRUSTWORTHY = 1, 3
SCORE_TESTS_SHOWN = 20


def _options(arguments: Namespace) -> dict[str, Any]:
    def words(texts: list[str]) -> list[Word]:
        """One argument is split like a directive; among several, the shell's quotes have kept spaces in."""
        found: list[Word] = []
        for text in texts:
            found += [Word(text, quoted=True)] if " " in text and len(texts) > 1 else split_words(text)
        return found

    given = {name: value for name in option_table() if (value := getattr(arguments, name)) is not None}
    return {name: [words(use) for use in value] if isinstance(value, list) else value for name, value in given.items()}


def _print(arguments: Namespace, text: object, data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False) if arguments.format == "json" else text)


def _status(diagnoses: Iterable[Diagnosis], source: Source) -> int:
    diagnoses = list(diagnoses)
    for diagnosis in diagnoses:
        print(diagnosis.render(source), file=sys.stderr)
    return UNTRUSTWORTHY if any(diagnosis.untrustworthy for diagnosis in diagnoses) else 0


def _fits_status(fits: Iterable["mnlfa.Fit"]) -> int:
    return max(_status(each.diagnoses, each.model.source) for each in fits)


def fit(arguments: Namespace) -> int:
    """fit a model and print its summary"""
    points = [_point(text) for text in arguments.at or []]
    result = mnlfa.fit(mnlfa.parse(arguments.models[0]), **_options(arguments))
    import pandas as pd

    from mnlfa_lang.report.export import json_ready
    from mnlfa_lang.report.text import frame_text

    texts, data = [str(result.summary())], result.to_dict()

    def add(key: str, title: str, frames: list[pd.DataFrame], shown: int | None = None) -> None:
        frame = pd.concat(frames)
        texts.append(f"{title}\n{frame_text(frame[:shown])}")
        data[key] = json_ready(frame)

    if points:
        add("implied", "Implied parameters", [result.implied(at) for at in points])
    if arguments.standardized:
        frames = [result.standardized(at) for at in points] or [result.standardized()]
        add("standardized", "Standardised estimates", frames)
    for text in arguments.wald or []:
        with _unless_prevented(result):
            test = result.wald(part.strip() for part in text.split(";") if part.strip())
            texts.append(f"{text}\n{test}")
            data.setdefault("wald", []).append(json_ready({"name": text, **asdict(test)}))
    if arguments.score_tests:
        with _unless_prevented(result):
            add("score_tests", "The largest score tests", [result.score_tests()], SCORE_TESTS_SHOWN)
    if arguments.bootstrap is not None:
        with _unless_prevented(result):
            drawn = result.bootstrap(arguments.bootstrap, arguments.seed)
            title = f"Bootstrap ({len(drawn.draws)} resamples used, {drawn.n_failed} failed)"
            add("bootstrap", title, [drawn.parameters])
            data["bootstrap_failed"] = drawn.n_failed
    _print(arguments, "\n\n".join(texts), data)
    return _fits_status([result])


def _point(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise OptionError("--at takes names and values", "Write, for example, --at male=1,age=2.")
    return {name.strip(): value.strip() for name, _, value in pairs}


@contextmanager
def _unless_prevented(result: "mnlfa.Fit") -> Iterator[None]:
    """What an untrustworthy fit cannot give is left out, so that the rest is still printed."""
    try:
        yield
    except ModelError as error:
        if result.trustworthy:
            raise
        print(f"skipped: {error.cause}", file=sys.stderr)


def check(arguments: Namespace) -> int:
    """print the expanded model and any diagnosis, without fitting"""
    model = mnlfa.lower(arguments.models[0], **_options(arguments))
    diagnoses = mnlfa.check(model)
    records = [{"name": each.kind, "cause": each.cause, "remedy": each.remedy} for each in diagnoses]
    _print(arguments, model, {**json.loads(model.to_json()), "diagnoses": records})
    return _status(diagnoses, model.source)


def compare(arguments: Namespace) -> int:
    """test two nested models against each other"""
    import pandas as pd

    from mnlfa_lang.report.export import json_ready
    from mnlfa_lang.report.text import frame_text

    fits = [mnlfa.fit(path, **_options(arguments)) for path in arguments.models]
    test = mnlfa.compare(fits[0], fits[1], arguments.scaling)
    records = [
        {
            "name": str(path),
            "n_parameters": each.n_parameters,
            "loglik": each.loglik,
            "aic": each.indices["aic"],
            "bic": each.indices["bic"],
        }
        for path, each in zip(arguments.models, fits)
    ]
    text = f"{frame_text(pd.DataFrame(records))}\n\n{test}"
    _print(arguments, text, json_ready({**asdict(test), "models": records}))
    return _fits_status(fits)


def invariance(arguments: Namespace) -> int:
    """test configural, metric, scalar and strict invariance"""
    options = _options(arguments)
    result = mnlfa.invariance(
        arguments.models[0], by=arguments.by, search=arguments.search, alpha=arguments.alpha, **options
    )
    _print(arguments, result, result.to_dict())
    for name, each in result.fits.items():
        for diagnosis in each.diagnoses:
            print(f"In the {name} model, {diagnosis.render()}", file=sys.stderr)
    return 0 if all(each.trustworthy for each in result.fits.values()) else UNTRUSTWORTHY


def simulate(arguments: Namespace) -> int:
    """write simulated data as CSV, from the model's values or, if it lacks some, from a fit to its data"""
    from mnlfa_lang.analysis.simulation import MissingValues
    from mnlfa_lang.api.front import read
    from mnlfa_lang.report.export import write_csv

    options, status = _options(arguments), 0
    tree, declared = read(arguments.models[0], options)
    draws = {"n": arguments.n, "seed": arguments.seed, "factors": arguments.factors}
    try:
        frame = mnlfa.simulate(tree, **draws, **options)
    except MissingValues:
        if not declared.options.data:
            raise
        print("The model does not give every value, so it is fitted first.", file=sys.stderr)
        result = mnlfa.fit(tree, **options)
        status = _fits_status([result])
        if not result.converged:
            return status
        frame = mnlfa.simulate(result, **draws)
    write_csv(frame, sys.stdout)
    return status


def fmt(arguments: Namespace) -> int:
    """format model files, keeping their comments"""
    status = 0
    for path in arguments.models:
        tree = mnlfa.parse(path)
        formatted = mnlfa.format_model(tree)
        if not (arguments.check or arguments.write):
            sys.stdout.write(formatted)
        elif formatted != tree.source.text:
            if arguments.write:
                _replace(path.resolve(), formatted)
            else:
                status = UNFORMATTED
            print(f"{path} {'is not formatted' if arguments.check else 'was formatted'}", file=sys.stderr)
    return status


def _replace(path: Path, text: str) -> None:
    """The file is never half written."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_text(text, encoding="utf-8")
            shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}", "Leave out --write to print it.") from None
