"""Makes Paddle's optimization tuner spawn shakedown-trial. Paddle has no hook for that."""

from __future__ import annotations

import inspect
import json
import logging
import os
import subprocess
from collections.abc import Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.tuner import algorithms
from paddle.distributed.auto_parallel.static.tuner.optimization_tuner import OptimizationTuner

from .binaries import ShakedownError, find_program

WRONG_USAGE = 2
SEQUENTIAL_RUN = "FLAGS_new_executor_sequential_run"


def launch(tuner: Any, command: list[str], context_file: str, folder: Path) -> None:
    start, end = tuner._config.profile_start_step, tuner._config.profile_end_step
    # Paddle would go on, and name the first of its failed trials as the best.
    if not 0 <= start < end:
        raise ValueError(
            f"the timing window [{start}, {end}) has no steps; set "
            "strategy.tuning.profile_start_step and profile_end_step, which are both 1 by default"
        )
    stock_flags = {
        "rank": tuner.rank,
        # A build for the CPU has none.
        "device_id": getattr(tuner, "device_id", 0),
        "ctx_filename": context_file,
        "profile_start_step": start,
        "profile_end_step": end,
    }
    words = [*command, *(f"--{name}={value}" for name, value in stock_flags.items())]
    log = folder / f"stderr.log{tuner.rank}"
    with (folder / f"stdout.log{tuner.rank}").open("wb") as out, log.open("wb") as err:
        status = subprocess.run(words, stdout=out, stderr=err, check=False).returncode
    if status == 0:
        return
    # Paddle reports only whether memory ran out, and removes the logs when it has finished.
    try:
        result = json.loads((folder / "result.json").read_bytes())
        cause = f"{result['ErrorType']}: {result['error_message']}"
    except FileNotFoundError:
        cause = f"FatalError: exit status {status}: {log.read_text(errors='replace').strip()}"
    if status == WRONG_USAGE:
        raise ShakedownError(cause)
    logging.getLogger(__package__).warning("%s failed with %s", folder.name, cause)


def keep_dependency_ops() -> None:
    """Paddle's engine turns them off, and then its data-parallel pass fails for want of one."""
    stock = inspect.unwrap(OptimizationTuner._apply_optimization)

    @wraps(stock)
    def apply_optimization(tuner: Any, trial: Any) -> Any:
        before = paddle.get_flags(SEQUENTIAL_RUN)
        paddle.set_flags({SEQUENTIAL_RUN: False})
        try:
            return stock(tuner, trial)
        finally:
            paddle.set_flags(before)

    OptimizationTuner._apply_optimization = apply_optimization


def clear_when_all_have_read() -> None:
    """Otherwise the first rank to finish removes the last result before the others have read it."""
    stock = inspect.unwrap(OptimizationTuner.clear)

    @wraps(stock)
    def clear(tuner: Any) -> None:
        if tuner._config.debug:
            return
        folder = Path(tuner._get_trial_dir(tuner._finished_trials[-1]))
        (folder / f"read.{tuner.rank}").touch()
        ranks = range(paddle.distributed.ParallelEnv().world_size)
        if all((folder / f"read.{rank}").exists() for rank in ranks):
            stock(tuner)

    OptimizationTuner.clear = clear


def fix_recompute_search() -> None:
    """Paddle 3.3 starts its bisection under one spelling of the bounds, and reads another."""
    search = algorithms.AlgorithmBase._REGISTERED_ALGORITHMS["recompute"]
    stock = inspect.unwrap(search.collect_model_info)

    @wraps(stock)
    def collect_model_info(algorithm: Any, *programs: Any) -> None:
        stock(algorithm, *programs)
        for side in ("left", "right"):
            if hasattr(algorithm, f"_trial_{side}"):
                setattr(algorithm, f"_trail_{side}", getattr(algorithm, f"_trial_{side}"))

    search.collect_model_info = collect_model_info


def end_recompute_search_at_a_repeat() -> None:
    """When the bounds of Paddle's bisection cross, it runs an earlier trial again before it stops.

    The second result would replace the first, which Paddle may name as the best, and which another
    rank may not have read yet.
    """
    search = algorithms.AlgorithmBase._REGISTERED_ALGORITHMS["recompute"]
    stock = inspect.unwrap(search.next_trial)

    @wraps(stock)
    def next_trial(algorithm: Any) -> Any:
        trial = stock(algorithm)
        started = vars(algorithm).setdefault("_started_trials", set())
        if trial.name in started:
            return algorithms.Trial(None, None, None, status=algorithms.TrialStatus.STOPPED)
        started.add(trial.name)
        return trial

    search.next_trial = next_trial


def use_in_tuner(
    flags: Sequence[str] = (), *, binaries: str | os.PathLike[str] | None = None
) -> None:
    """From now on Paddle's tuner runs its trials on Shakedown. Call it on every rank.

    `flags` are more flags for shakedown-trial, such as ["--memory_limit=16GiB"]. `binaries` is the
    folder that holds it, if that is not on the PATH.
    """
    if isinstance(flags, str):
        raise TypeError(f"flags must be a list of words, as in {flags.split()}")
    command = [str(find_program("shakedown-trial", binaries)), *flags]

    def launch_profile(tuner: Any, context_file: str, folder: str) -> None:
        launch(tuner, command, context_file, Path(folder))

    OptimizationTuner._launch_profile = launch_profile
    keep_dependency_ops()
    clear_when_all_have_read()
    fix_recompute_search()
    end_recompute_search_at_a_repeat()
