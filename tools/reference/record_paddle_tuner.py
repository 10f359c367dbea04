"""Runs Paddle's optimization tuner, and keeps the contexts that it writes for its trial runner.

Each case gets a folder with `profile_ctx.<rank>`, and that rank's programs as `main.<rank>.desc`
and `startup.<rank>.desc`. Paddle 3 needs FLAGS_enable_pir_api=0.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import paddle
from paddle.distributed.auto_parallel.static.cluster import Cluster
from paddle.distributed.auto_parallel.static.tuner.optimization_tuner import OptimizationTuner
from paddle.distributed.fleet import auto

from reference.paddle_models import ModelSettings, Samples, make_model
from shakedown_paddle.tuner import keep_dependency_ops


@dataclass(frozen=True)
class Case:
    settings: ModelSettings = field(default_factory=ModelSettings)
    batch_size: int = 8
    optimizer: str = "adamw"
    clip_norm: float = 0.0
    # Sections of Paddle's Strategy to enable, with their fields.
    passes: dict[str, dict[str, Any]] = field(default_factory=dict)


def cases_of(model: str) -> dict[str, Case]:
    def case(clip_norm: float = 0.0, optimizer: str = "adamw", **changes: Any) -> Case:
        passes = {name: changes.pop(name) for name in list(changes) if type(changes[name]) is dict}
        if changes.get("recompute"):
            passes["recompute"] = {}
        settings = ModelSettings(model, **changes)
        return Case(settings, optimizer=optimizer, clip_norm=clip_norm, passes=passes)

    buckets = {"param_bucket_size_numel": 1024, "grad_bucket_size_numel": 1024}
    merge = {"k_steps": 2}
    cases = {
        "serial": case(ranks=1),
        "serial-sgd": case(ranks=1, optimizer="sgd"),
        "serial-clip": case(0.1, ranks=1),
        "serial-merge": case(ranks=1, gradient_merge=merge),
        "dp": case(),
        "dp-sgd": case(optimizer="sgd"),
        "dp-momentum": case(optimizer="momentum"),
        "dp-adam": case(optimizer="adam"),
        "dp-dropout": case(dropout=0.1),
        "dp-clip": case(0.1),
        "tp": case(split="tp"),
        "tp-clip": case(0.1, split="tp"),
        "tp-dropout": case(split="tp", dropout=0.1),
        "reshard": case(split="reshard"),
        "pp": case(split="pp"),
        "recompute": case(recompute=True),
        "recompute-dropout": case(recompute=True, dropout=0.1),
        "amp-o1": case(amp={"level": "o1"}),
        "amp-o2": case(amp={"level": "o2"}),
        # The pass fails on a first layer_norm that no list decides.
        "amp-bf16": case(amp={"dtype": "bfloat16", "custom_black_list": ["layer_norm"]}),
        "merge": case(gradient_merge=merge),
        "merge-amp-clip": case(0.1, gradient_merge=merge, amp={}),
        "sharding2-buckets": case(sharding={"stage": 2, "enable_overlap": True, **buckets}),
        "all": case(0.1, recompute=True, sharding={"stage": 2}, amp={}, gradient_merge=merge),
    }
    for stage in (1, 2, 3):
        cases[f"sharding{stage}"] = case(sharding={"stage": stage})
        cases[f"sharding{stage}-clip"] = case(0.1, sharding={"stage": stage})
    return {f"{model}-{name}": found for name, found in cases.items()}


def is_possible(case: Case) -> bool:
    """Paddle 3.3 merges gradients only in PIR, and its buckets look for a slot by its old name."""
    buckets = "grad_bucket_size_numel" in case.passes.get("sharding", {})
    return int(paddle.version.major) < 3 or not ("gradient_merge" in case.passes or buckets)


CASES = {
    name: case for name, case in (cases_of("mlp") | cases_of("gpt")).items() if is_possible(case)
}


def make_optimizer(case: Case) -> Any:
    kind = {"adamw": "AdamW", "adam": "Adam", "momentum": "Momentum", "sgd": "SGD"}[case.optimizer]
    clip = paddle.nn.ClipGradByGlobalNorm(case.clip_norm) if case.clip_norm else None
    return getattr(paddle.optimizer, kind)(learning_rate=0.01, grad_clip=clip)


def make_strategy(case: Case) -> Any:
    strategy = auto.Strategy()
    strategy.sharding.degree = case.settings.ranks
    for name, fields in case.passes.items():
        for key, value in {"enable": True, **fields}.items():
            setattr(getattr(strategy, name), key, value)
    strategy.tuning.enable = True
    strategy.tuning.profile_start_step = 2
    strategy.tuning.profile_end_step = 6
    return strategy


def tune(case: Case, strategy: Any, rank: int) -> None:
    """Runs one rank's tuner in this process, which must not have built a program yet."""
    ranks = case.settings.ranks
    # Nothing connects to these.
    endpoints = [f"127.0.0.1:{6170 + index}" for index in range(ranks)]
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(ranks),
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
    )
    paddle.enable_static()
    paddle.seed(1)
    # The default cluster asks CUDA about the GPUs.
    cluster = Cluster()
    cluster.gen_default_config_cluster(node_count=1, device_count=ranks)
    model = make_model(case.settings)
    engine = auto.Engine(
        model, model.loss, make_optimizer(case), cluster=cluster, strategy=strategy
    )
    samples = Samples(case.settings, 64 * case.batch_size)
    engine._tune(samples, samples.inputs, case.batch_size)


def record_rank(case: Case, rank: int, out: Path, project: str, sample: bool) -> None:
    def keep(_tuner: Any, context_file: str, trial_folder: str) -> None:
        saved = Path(context_file).read_bytes()
        context = pickle.loads(saved)
        out.mkdir(parents=True, exist_ok=True)
        (out / f"profile_ctx.{rank}").write_bytes(saved)
        for program in () if sample else ("main", "startup"):
            (out / f"{program}.{rank}.desc").write_bytes(context[f"{program}_program_decs"])
        result = {"Throughput": 1.0, "Throughtput": 1.0, "ErrorType": None}
        Path(trial_folder, "result.json").write_text(json.dumps(result))

    OptimizationTuner._launch_profile = keep
    keep_dependency_ops()
    strategy = make_strategy(case)
    # A search over one stage is one trial of the strategy as it stands.
    strategy.sharding.enable_tuning = True
    strategy.sharding.tuning_range = [strategy.sharding.stage]
    # Otherwise rank 0 removes the folder that the next rank waits for.
    strategy.tuning.debug = True
    if sample:
        # The call stack of each op is most of a program's bytes, and names this machine's files.
        paddle.base.framework.traceback = SimpleNamespace(extract_stack=list)
    os.chdir(project)
    tune(case, strategy, rank)


def start(function: Callable[..., None], *arguments: object) -> Any:
    """Paddle keeps programs and groups in globals, so each tuner needs a process of its own."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def record(case: Case, out: Path, sample: bool = False) -> bool:
    with tempfile.TemporaryDirectory() as project:
        for rank in range(case.settings.ranks):
            process = start(record_rank, case, rank, out, project, sample)
            process.join()
            if process.exitcode:
                return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names")
    parser.add_argument("--settings", type=json.loads, default={}, help='as in {"layers": 1}')
    parser.add_argument("--batch_size", type=int, default=Case.batch_size)
    parser.add_argument("--sample", action="store_true", help="keep only small contexts, for tests")
    arguments = parser.parse_args()
    failed = []
    for name, case in CASES.items():
        if any(fnmatch(name, pattern) for pattern in arguments.patterns):
            print(f"Recording {name}", file=sys.stderr, flush=True)
            settings = replace(case.settings, **arguments.settings)
            resized = replace(case, settings=settings, batch_size=arguments.batch_size)
            if not record(resized, arguments.out.resolve() / name, arguments.sample):
                failed.append(name)
    if failed:
        sys.exit(f"Paddle's tuner failed on {', '.join(failed)}")


if __name__ == "__main__":
    main()
