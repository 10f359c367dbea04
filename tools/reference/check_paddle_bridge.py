"""Checks the bridge against a live Paddle: its tuner's searches, every pass, and an export.

Paddle 3 needs FLAGS_enable_pir_api=0.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

import shakedown_paddle
from reference.paddle_models import Samples, make_model
from reference.record_paddle_tuner import CASES, Case, make_optimizer, make_strategy, start, tune

OUT_OF_MEMORY = "ResourceExhaustedError"


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"expected {wanted}, but found {found}")


class Search:
    """Paddle's own search loop on every rank at once, spawning shakedown-trial."""

    def __init__(self, binaries: Path, case: Case, strategy: Any, *flags: str) -> None:
        # The stock runner cannot cope with the space.
        with tempfile.TemporaryDirectory(prefix="paddle search ") as folder:

            def run_rank(rank: int) -> None:
                os.chdir(folder)
                with open(f"log.{rank}", "w") as log:
                    os.dup2(log.fileno(), sys.stdout.fileno())
                    os.dup2(log.fileno(), sys.stderr.fileno())
                shakedown_paddle.use_in_tuner(["--timeout=60", *flags], binaries=binaries)
                tune(case, strategy, rank)

            ranks = [start(run_rank, rank) for rank in range(case.settings.ranks)]
            for process in ranks:
                process.join()
            logs = [Path(folder, f"log.{rank}").read_text() for rank in range(len(ranks))]
            if any(process.exitcode for process in ranks):
                raise RuntimeError("\n".join(logs))
            project = Path(folder, "OptimizationTuning")
            files = project.glob("*/result.json")
            self.results = {file.parent.name: json.loads(file.read_bytes()) for file in files}
            self.left_behind = sorted(path.name for path in project.iterdir())
            self.best = re.findall(
                r"best trial is: \[(.*)\]", (project / "summary.txt").read_text()
            )
        # In the order in which Paddle ran them, with what it made of each.
        readings = [re.findall(r"Trial (\S+) evaluation finish with (.*)", log) for log in logs]
        expect(readings, readings[:1] * len(ranks))
        self.trials = [name for name, _ in readings[0]]
        self.readings = [reading for _, reading in readings[0]]
        # A trial that ran twice would have only its second result.
        expect(self.trials, list(dict.fromkeys(self.trials)))

    def errors(self) -> list[str | None]:
        return [self.results[name]["ErrorType"] for name in self.trials]

    def expect_the_fastest_won(self) -> None:
        expect(self.best, [max(self.trials, key=lambda name: self.results[name]["Throughput"])])
        print(f"  {list(zip(self.trials, self.errors(), strict=True))}: {self.best[0]} is best")


def tuning(case: Case, section: str, debug: bool = True, **fields: object) -> Any:
    strategy = make_strategy(case)
    strategy.tuning.debug = debug
    for name, value in {"enable_tuning": True, **fields}.items():
        setattr(getattr(strategy, section), name, value)
    return strategy


def check_sharding_search(binaries: Path, model: str) -> None:
    case = CASES[f"{model}-sharding1"]
    case = replace(case, settings=replace(case.settings, dimension=64))
    stages = [f"trial-sharding-stage{stage}" for stage in (3, 2, 1)]
    free = Search(binaries, case, tuning(case, "sharding", tuning_range=[1, 2, 3]))
    expect((free.trials, free.errors()), (stages, [None] * 3))
    free.expect_the_fastest_won()

    limit = f"--memory_limit={free.results[stages[0]]['peak_bytes']}B"
    tight = Search(binaries, case, tuning(case, "sharding", tuning_range=[1, 2, 3]), limit)
    expect((tight.trials, tight.errors()), (stages[:2], [None, OUT_OF_MEMORY]))
    tight.expect_the_fastest_won()


def check_recompute_search(binaries: Path, model: str) -> None:
    case = CASES[f"{model}-recompute"]
    case = replace(case, batch_size=256, settings=replace(case.settings, layers=4))
    ends = ["trial-recompute-all-segments", "trial-recompute-none-segments"]
    free = Search(binaries, case, tuning(case, "recompute"))
    expect((free.trials, free.errors()), (ends, [None, None]))
    free.expect_the_fastest_won()

    limit = sum(free.results[name]["peak_bytes"] for name in ends) // 2
    tight = Search(binaries, case, tuning(case, "recompute"), f"--memory_limit={limit}B")
    expect((tight.trials[:2], tight.errors()[:2]), (ends, [None, OUT_OF_MEMORY]))
    expect(bool(tight.trials[2:]) and None in tight.errors()[2:], True)
    tight.expect_the_fastest_won()


def check_without_debug(binaries: Path) -> None:
    case = CASES["mlp-sharding1"]
    search = Search(binaries, case, tuning(case, "sharding", False, tuning_range=[1, 2]))
    expect([reading.startswith("Through") for reading in search.readings], [True, True])
    expect(search.left_behind, ["summary.txt"])


def check_mistakes(binaries: Path) -> None:
    case = CASES["mlp-serial"]
    for end_step, flag, message in (
        (2, "--threads=1", "profile_end_step, which are both 1 by default"),
        (6, "--memory_limt=1GB", "ShakedownError: InvalidArgumentError"),
    ):
        strategy = tuning(case, "sharding", tuning_range=[0])
        strategy.tuning.profile_end_step = end_step
        try:
            Search(binaries, case, strategy, flag)
        except RuntimeError as error:
            if message not in str(error):
                raise
        else:
            raise AssertionError(f"the search went on, with no {message}")


def check_case(binaries: Path, case: Case) -> None:
    stage = case.passes.get("sharding", {}).get("stage", 0)
    (result,) = Search(
        binaries, case, tuning(case, "sharding", tuning_range=[stage])
    ).results.values()
    expect(result["error_message"], None)
    # New weights guess about evenly.
    expect(abs(result["losses"][0] / math.log(case.settings.vocab_size) - 1) < 0.3, True)


def check_export(binaries: Path, model_name: str) -> None:
    """Exports after two steps, so that the optimizer's state must carry over too."""
    case = CASES[f"{model_name}-serial"]
    samples = Samples(case.settings, 6 * case.batch_size)
    batches = [samples.batch(index, case.batch_size) for index in range(6)]
    paddle.enable_static()
    feeds = [
        paddle.static.data(name, array.shape, array.dtype) for name, array in batches[0].items()
    ]
    model = make_model(case.settings)
    loss = model.loss(model(*feeds[: samples.inputs]), *feeds[samples.inputs :])
    make_optimizer(case).minimize(loss)
    program = paddle.static.default_main_program()
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    for batch in batches[:2]:
        executor.run(program, batch)

    with tempfile.TemporaryDirectory() as trial:
        shakedown_paddle.export_trial(trial, program, batches[2:], binaries=binaries)
        command = [f"{binaries}/shakedown", "replay", trial, "--json", "--profile_start_step=0"]
        replay = subprocess.run([*command, "--profile_end_step=4"], capture_output=True)
    result = json.loads(replay.stdout)
    expect(result["error_message"], None)
    expect((result["synthetic_inputs"], result["synthetic_weights"]), ([], False))
    theirs = [executor.run(program, batch, [loss])[0].item() for batch in batches[2:]]
    np.testing.assert_allclose(result["losses"], theirs, rtol=1e-4, equal_nan=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=lambda text: Path(text).resolve())
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the checks' names")
    arguments = parser.parse_args()
    checks: dict[str, Callable[[Path], None]] = {
        "mistakes": check_mistakes,
        "without-debug": check_without_debug,
    }
    for model in ("mlp", "gpt"):
        checks[f"export-{model}"] = partial(check_export, model_name=model)
        checks[f"search-sharding-{model}"] = partial(check_sharding_search, model=model)
        checks[f"search-recompute-{model}"] = partial(check_recompute_search, model=model)
    checks |= {name: partial(check_case, case=case) for name, case in CASES.items()}

    failed = []
    for name, check in checks.items():
        if any(fnmatch(name, pattern) for pattern in arguments.patterns):
            print(f"Paddle {paddle.__version__}: {name}", flush=True)
            process = start(check, arguments.binaries)
            process.join()
            failed += [name] if process.exitcode else []
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
