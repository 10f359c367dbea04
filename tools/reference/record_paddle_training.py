"""Records serial training on Paddle's executor, and the programs that its passes make of the model.

Each serial run gets a folder with its weights, batches, gradients and `record.json`. Inside it,
each program that must match the run has a folder with `main.<rank>.desc` and `startup.<rank>.desc`.
Paddle 3 needs FLAGS_enable_pir_api=0.
"""

import argparse
import json
import pickle
import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.base.proto import framework_pb2

from reference.paddle_models import Samples
from reference.paddle_training import Job, save_training
from reference.record_paddle_tuner import CASES, Case, record, start

STEPS = 6
# By Paddle's major version: the cases that the repository keeps.
SAMPLE = {
    "2": [
        "gpt-serial",
        "gpt-tp",
        "mlp-all",
        "mlp-amp-o2-gpu",
        "mlp-dp",
        "mlp-pp",
        "mlp-reshard",
        "mlp-serial",
        "mlp-sharding2-buckets",
        "mlp-sharding3",
    ],
    "3": ["mlp-sharding2-clip", "mlp-tp-clip"],
}
SAMPLE_SIZES = {"layers": 1, "dimension": 8, "vocab_size": 16}
# These hold the paths of this machine, and most of a program's bytes.
UNREAD_ATTRIBUTES = {"op_callstack", "op_device", "op_namescope", "op_role_var", "with_quant_attr"}


def with_gpu_kernels() -> AbstractContextManager[Any]:
    """A CPU wheel has no 16-bit GPU kernels, so its AMP passes would cast nothing."""
    every_op = set(paddle.base.core.get_all_op_names())
    answer = (every_op, every_op, set[str]())
    return mock.patch.object(paddle.base.core, "op_supported_infos", return_value=answer)


@dataclass(frozen=True)
class Variant:
    case: Case
    for_gpu: bool = False


def all_variants() -> dict[str, Variant]:
    variants = {name: Variant(case) for name, case in CASES.items() if not case.settings.dropout}
    for name, case in CASES.items():
        if "amp" in case.passes:
            # The usual first scale overflows, and the serial run skips no step.
            passes = case.passes | {"amp": case.passes["amp"] | {"init_loss_scaling": 256.0}}
            variants[f"{name}-gpu"] = Variant(replace(case, passes=passes), for_gpu=True)
    return variants


def serial_of(case: Case) -> tuple[str, Case]:
    # In stages the GPT has a head of its own.
    untied = case.settings.model == "gpt" and case.settings.split == "pp"
    settings = replace(case.settings, ranks=1, split="pp" if untied else "dp", recompute=False)
    name = f"{settings.model}-{case.optimizer}{'-clip' * bool(case.clip_norm)}{'-untied' * untied}"
    return name, replace(case, settings=settings, passes={})


def stripped(saved: bytes) -> bytes:
    program = framework_pb2.ProgramDesc.FromString(saved)
    for block in program.blocks:
        for variable in block.vars:
            variable.ClearField("attrs")
        for op in block.ops:
            for index in reversed(range(len(op.attrs))):
                if op.attrs[index].name in UNREAD_ATTRIBUTES:
                    del op.attrs[index]
    return bytes(program.SerializeToString())


def contexts_of(case: Case) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        if not record(case, Path(folder)):
            raise RuntimeError(f"Paddle's tuner failed on {case}")
        return [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("profile_*"))]


def save_programs(contexts: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    folder.mkdir(parents=True)
    for rank, context in enumerate(contexts):
        for program in ("main", "startup"):
            saved = stripped(context[f"{program}_program_decs"])
            (folder / f"{program}.{rank}.desc").write_bytes(saved)
    return {"loss": contexts[0]["loss_var_name"], "groups": [c["group_map"] for c in contexts]}


def save_record(job: Job, cases: dict[str, Any], folder: Path) -> None:
    paddle.enable_static()
    fields = save_training(job, folder) | {"cases": cases}
    lines = [f"{json.dumps(key)}: {json.dumps(fields[key], allow_nan=False)}" for key in fields]
    (folder / "record.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def save_apart(job: Job, cases: dict[str, Any], folder: Path) -> None:
    """The tuners fork from this process, so it must not start the executor's threads."""
    process = start(save_record, job, cases, folder)
    process.join()
    if process.exitcode:
        raise RuntimeError(f"Paddle's executor failed on {folder.name}")


def record_family(serial: Case, variants: dict[str, Variant], folder: Path) -> None:
    cases = {}
    for name, variant in variants.items():
        print(f"Recording {name}", file=sys.stderr, flush=True)
        with with_gpu_kernels() if variant.for_gpu else nullcontext():
            contexts = contexts_of(variant.case)
        merged = variant.case.passes.get("gradient_merge", {}).get("k_steps", 1)
        cases[name] = save_programs(contexts, folder / name) | {"merged_steps": merged}

    (context,) = contexts_of(serial)
    samples, size = Samples(serial.settings, STEPS * serial.batch_size), serial.batch_size
    batches = []
    for first in range(0, len(samples), size):
        fields = zip(*(samples[first + row] for row in range(size)), strict=True)
        batches.append(
            dict(zip(context["dataset"].input_names, map(np.stack, fields), strict=True))
        )
    main, startup = context["main_program_decs"], context["startup_program_decs"]
    save_apart(Job(main, startup, context["loss_var_name"], batches), cases, folder)


def record_resnet(saved: Path, folder: Path) -> None:
    print("Recording resnet50", file=sys.stderr, flush=True)
    (folder / "resnet50").mkdir(parents=True)
    programs = []
    for program in ("main", "startup"):
        link = folder / "resnet50" / f"{program}.0.desc"
        link.symlink_to(saved.resolve() / f"trainer_0_{program}_program.desc")
        programs.append(link.read_bytes())
    random = np.random.default_rng(0)
    batch = {
        "feed_image": random.uniform(-1, 1, (4, 3, 224, 224)).astype(np.float32),
        "feed_label": random.integers(1000, size=(4, 1)),
    }
    case = {"loss": "mean_0.tmp_0", "groups": [{}], "merged_steps": 1}
    job = Job(programs[0], programs[1], "mean_0.tmp_0", [batch] * 3, uncapped=True)
    save_apart(job, {"resnet50": case}, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", help="a pattern of names; without it, the small sample")
    parser.add_argument("--resnet", type=Path, help="the folder resnet50_train, to record too")
    arguments = parser.parse_args()
    version = str(paddle.version.major)
    out = arguments.out.resolve() / f"paddle{version}"
    if out.exists():
        shutil.rmtree(out)

    families: dict[str, tuple[Case, dict[str, Variant]]] = {}
    for name, variant in all_variants().items():
        if not (fnmatch(name, arguments.cases) if arguments.cases else name in SAMPLE[version]):
            continue
        sizes: dict[str, Any] = {} if arguments.cases else SAMPLE_SIZES
        case = replace(variant.case, settings=replace(variant.case.settings, **sizes))
        family, serial = serial_of(case)
        families.setdefault(family, (serial, {}))[1][name] = replace(variant, case=case)
    for family, (serial, variants) in families.items():
        record_family(serial, variants, out / family)
    if arguments.resnet:
        record_resnet(arguments.resnet, out / "resnet50-momentum")


if __name__ == "__main__":
    main()
