"""One function for each command.

`model` is anything that `--model` takes, or a `torch.nn.Module` that returns its loss first. A
module needs `inputs`, a dict of example tensors by argument name, which give only shapes and types.
The other keywords are the command's flags, which `shakedown COMMAND --help` lists.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import AlreadyExistsError, CheckFailedError, FatalError
from .flags import is_list, path_word, to_arguments
from .process import run
from .profiles import Profile, parse_profile
from .progress import show_progress
from .ranking import Ranking, parse_ranking
from .records import from_json
from .results import CheckedProgram, CheckReport, Training
from .staging import (
    date_by_content,
    folder_beside_record,
    is_module,
    model_word,
    stage,
    stage_module,
)

if TYPE_CHECKING:
    from torch.nn import Module

Inputs = Mapping[str, Any] | None
Location = str | os.PathLike[str]


def run_on_model(
    command: str, model: Any, inputs: Inputs, quiet: bool, flags: Mapping[str, Any]
) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory(prefix="shakedown-") as scratch,
        show_progress(quiet) as progress,
    ):
        staged = stage(model, inputs, flags, Path(scratch), progress)
        files = list(Path(scratch).iterdir())
        if command == "tune":
            for file in files:
                date_by_content(file)
        status, document = run(command, to_arguments(command, staged), progress)
    if status != 0 and document.get("best"):
        raise FatalError(f"shakedown {command} was stopped by a signal", document)
    if files and document.get("resume_command"):
        document["resume_command"] = None
    return document


@contextmanager
def search_folder(out: Location | None) -> Iterator[Path]:
    """By default it is the first of search-1, search-2 and so on that is free."""
    if out is not None:
        yield Path(out)
        return
    for number in itertools.count(1):
        folder = Path(f"search-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()


def tune(
    model: Location | Module,
    inputs: Inputs = None,
    *,
    out: Location | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Ranking:
    """Measures strategies, and finds the fastest that fits and trains as the serial run does.

    The report and the trials go to `out`, by default a new folder search-N. The same call with
    the same `out` resumes a search. Raises `NoWinnerError` if no strategy ran correctly.
    """
    with search_folder(out) as folder:
        document = run_on_model("tune", model, inputs, quiet, {**flags, "out": folder})
    return parse_ranking(document, folder.absolute())


def plan(
    model: Location | Module,
    inputs: Inputs = None,
    *,
    out: Location | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Ranking:
    """Recommends a strategy for any `devices` and `hardware`, without running it.

    Raises `NoWinnerError` if nothing fits.
    """
    document = run_on_model("plan", model, inputs, quiet, {**flags, "out": out})
    return parse_ranking(document, None if out is None else Path(out).absolute())


def bench(
    model: Location | Module, inputs: Inputs = None, *, quiet: bool = False, **flags: Any
) -> Ranking:
    """Times each `strategy` of a list, without checking its gradients.

    Raises `NoWinnerError` if none of them ran.
    """
    return parse_ranking(run_on_model("bench", model, inputs, quiet, flags), None)


def train(
    model: Location | Module, inputs: Inputs = None, *, quiet: bool = False, **flags: Any
) -> Training:
    """Trains under one `strategy`, on the token files of `data` or on the arrays of `feed`.

    A module is left as it was: `module.load_state_dict(result.state_dict())` gives it the trained
    weights. Ctrl-C saves a checkpoint, and the same call with the same `out` resumes from it.
    """
    try:
        document = run_on_model("train", model, inputs, quiet, flags)
    except AlreadyExistsError as error:
        if is_module(model) and "whose archive was" in str(error):
            error.args = (
                f"{error}\nTo resume, the module must have the initial weights of the first call: "
                "build it after the same torch.manual_seed, or load the same weights.",
            )
        raise
    return from_json(Training, document, out=document["out"] and Path(document["out"]).absolute())


def check(
    model: Location | Sequence[Location] | Module,
    inputs: Inputs = None,
    *,
    quiet: bool = False,
    **flags: Any,
) -> CheckReport:
    """Compares a module, or the saved programs under some paths, with their record.

    `record=True` writes the record, in which a module is known by the name of its class. Raises
    `CheckFailedError` unless the check passes.
    """
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress(quiet))
        if is_module(model):
            record_file = Path(flags.get("record_file") or "shakedown-record.json")
            folder = stack.enter_context(folder_beside_record(record_file))
            paths = [path_word(stage_module(model, inputs, flags, folder, progress))]
        else:
            given: Any = model if is_list(model) else [model]
            paths = [model_word(path, inputs) for path in given]
        _, document = run("check", [*paths, *to_arguments("check", flags)], progress)
    programs = [from_json(CheckedProgram, one) for one in document["programs"]]
    report = from_json(CheckReport, document, programs=programs)
    if not report.passed:
        error = CheckFailedError(f"the check did not pass\n{report}", document)
        error.report = report
        raise error
    return report


def profile(
    trial: Location, other: Location | None = None, *, quiet: bool = False, **flags: Any
) -> Profile:
    """Shows where a saved trial's time and memory go, or with `other` how two trials differ.

    A search keeps each candidate's trial in `ranking.out / candidate.trial`.
    """
    trials = [path_word(path) for path in (trial, other) if path is not None]
    with show_progress(quiet) as progress:
        _, document = run("profile", [*trials, *to_arguments("profile", flags)], progress)
    return parse_profile(document)
