"""The commands of the same names, as functions."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from . import _core
from ._console import run_job
from ._core import KeyUse, UsageError
from ._model import Model
from ._settings import PathName, given, is_path, is_several, item_text, path_text, takes, texts_of, value_text

if TYPE_CHECKING:
    from . import _keys


class Report(dict[str, Any]):
    """A job's figures, as in metrics.json. It prints as the command's summary, and a notebook shows its page.

    If it has a folder it also serves as that folder's path: `effnet.load(report)`.
    """

    text: str
    """What the command prints."""
    html: str
    """report.html. An audit has none."""
    folder: Path | None
    """Where the job wrote its files, if it did."""

    def __fspath__(self) -> str:
        if self.folder is None:
            raise UsageError("this report has no folder. Pass out= to the job that made it")
        return str(self.folder)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        if not self.html:
            return f'<pre style="font-family: monospace">{html.escape(self.text)}</pre>'
        # A frame keeps the page's styles and the notebook's apart. Its links lead to its own headings.
        page = self.html.replace('href="#', 'href="about:srcdoc#')
        style = "width: 100%; height: 720px; border: 1px solid #8884; resize: vertical"
        return f'<div><iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(page)}"></iframe></div>'


def _report_of(job: Callable[[_core.Relay], tuple[str, str, str, str]], quiet: bool) -> Report:
    figures, text, page, folder = run_job(job, quiet)
    report = Report(json.loads(figures))
    report.text, report.html, report.folder = text, page, Path(folder).absolute() if folder else None
    return report


def _paths(paths: Iterable[PathName | Iterable[PathName]]) -> list[str]:
    """Of f(a, b) or f([a, b])."""
    lists: Iterable[Any] = ([each] if is_path(each) else each for each in paths)
    return [path_text(path) for each in lists for path in each]


def _words(words: str | Iterable[str]) -> list[str]:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else [str(word) for word in words]


def _study(
    command: str,
    data: PathName,
    out: PathName | None,
    recipe: PathName | None,
    resume: bool,
    external: PathName | None,
    external_settings: Mapping[str, Any] | None,
    quiet: bool,
    settings: Mapping[str, Any],
    variations: Iterable[str] = (),
) -> Report:
    if external_settings and external is None:
        raise UsageError("external_settings needs external")
    keys = given(settings, KeyUse.training, command, recipe)
    external_keys = texts_of(external_settings or {}, KeyUse.external, "external_settings")
    source, folder, further, varied = path_text(data), path_text(out), path_text(external), list(variations)
    return _report_of(
        lambda relay: _core.study(relay, command, source, folder, keys, varied, further, external_keys, bool(resume)),
        quiet,
    )


@takes(KeyUse.training)
def train(
    data: PathName,
    out: PathName | None = None,
    *,
    recipe: PathName | None = None,
    resume: bool = False,
    external: PathName | None = None,
    external_settings: _keys.External | None = None,
    quiet: bool = False,
    **settings: Unpack[_keys.Training],
) -> Report:
    """Fine-tunes a pretrained network on labelled images. Ctrl-C saves a checkpoint and stops.

    Args:
        data: A folder of class folders, a folder of train/, val/ and test/, or a CSV manifest
        out: A new or empty folder for the run; by default a new one in runs/
        recipe: A built-in recipe or a TOML file. The settings below override it
        resume: Go on with the run in `out`, if there is one
        external: A further set to score on, from another source
        external_settings: Where that set differs, as in {"label_column": "Finding"}
        quiet: Show no notes or progress
    """
    return _study("train", data, out, recipe, resume, external, external_settings, quiet, settings)


@takes(KeyUse.training)
def crossval(
    data: PathName,
    out: PathName | None = None,
    *,
    recipe: PathName | None = None,
    resume: bool = False,
    external: PathName | None = None,
    external_settings: _keys.External | None = None,
    quiet: bool = False,
    **settings: Unpack[_keys.Training],
) -> Report:
    """As train(), over five or so many `folds`. Patients and copies are kept in one fold."""
    return _study("crossval", data, out, recipe, resume, external, external_settings, quiet, settings)


@takes(KeyUse.training)
def sweep(
    data: PathName,
    out: PathName | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    recipe: PathName | None = None,
    resume: bool = False,
    external: PathName | None = None,
    external_settings: _keys.External | None = None,
    quiet: bool = False,
    **settings: Unpack[_keys.Training],
) -> Report:
    """As train(), for every combination in `vary`, ranked on validation data: vary={"lr": [1e-3, 3e-4]}."""

    def variation(name: str, values: Iterable[Any]) -> str:
        listed = values if is_several(values) else [values]
        texts = (item_text(each) if name == "recipe" else value_text(_core.key_named(name), each) for each in listed)
        return f"{name}={','.join(texts)}"

    variations = [variation(name, values) for name, values in (vary or {}).items()]
    return _study("sweep", data, out, recipe, resume, external, external_settings, quiet, settings, variations)


@takes(KeyUse.evaluation)
def evaluate(
    source: PathName | Model,
    data: PathName,
    out: PathName | None = None,
    *,
    all_splits: bool = False,
    threshold: float | Mapping[str, float] | None = None,
    ensemble: bool = False,
    quiet: bool = False,
    **settings: Unpack[_keys.Evaluation],
) -> Report:
    """Scores a model on labelled images.

    Args:
        source: What load() takes, or a Model
        data: As for train(). If it has a test split, only that is scored
        out: A new or empty folder for report.html, metrics.json and predictions.csv
        all_splits: Score every image
        threshold: The probability that flags the positive class or every finding, or one for each name
        ensemble: Average all the folds and seeds of a run, in place of its best model
        quiet: Show no notes or progress
    """
    named = {} if threshold is None else threshold if isinstance(threshold, Mapping) else {"": threshold}
    thresholds = {str(name): float(value) for name, value in named.items()}
    images, folder = path_text(data), path_text(out)
    with ExitStack() as temporary:
        stored = temporary.enter_context(source._stored()) if isinstance(source, Model) else (source, False, {})
        model, is_ensemble, own = path_text(stored[0]), stored[1] or bool(ensemble), stored[2]
        keys = given({**own, **settings}, KeyUse.evaluation, "evaluate")
        return _report_of(
            lambda relay: _core.evaluate(relay, model, images, bool(all_splits), keys, folder, thresholds, is_ensemble),
            quiet,
        )


@takes(KeyUse.audit)
def audit(*data: PathName | Iterable[PathName], quiet: bool = False, **settings: Unpack[_keys.Audit]) -> Report:
    """Finds copies, leaks, label conflicts and shortcuts in a set. Several are also compared with each other.

    Unlike the other reports, this one names files.
    """
    sources, keys = _paths(data), given(settings, KeyUse.audit, "audit")
    return _report_of(lambda relay: _core.audit(relay, sources, keys), quiet)


def compare(
    *runs: PathName | Iterable[PathName],
    names: str | Iterable[str] = (),
    positive: str | None = None,
    by: str | Iterable[str] = (),
    data: PathName | None = None,
    out: PathName | None = None,
) -> Report:
    """Tests finished runs against each other, on the images that they share.

    Args:
        runs: Two or more reports or folders, of runs or of evaluations
        names: What the tables call them; by default their folders' names
        positive: The class that is the disease
        by: Also give the figures for each value of these columns
        data: The set with those columns, unless a run was made with the same `by`
        out: A new or empty folder for the report
    """
    folders, titles, columns = _paths(runs), _words(names), _words(by)
    if data is not None and not columns:
        raise UsageError("data needs by")
    disease = "" if positive is None else str(positive)
    return _report_of(lambda _: _core.compare(folders, titles, disease, columns, path_text(data), path_text(out)), True)
