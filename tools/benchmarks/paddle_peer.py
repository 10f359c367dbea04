"""Runs a context of Paddle's tuner on Paddle's CPU executor, for as many steps as each line of
its input asks for. Paddle's own trial runner works only on a GPU.
"""

import argparse
import itertools
import json
import pickle
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from benchmarks.workloads import RESNET_LOSS
from reference.paddle_training import parse

BATCHES = 4


class PlainUnpickler(pickle.Unpickler):
    """Spares the peer the import of the dataset's module, and of Paddle's distributed one."""

    def find_class(self, module: str, name: str) -> type:
        return type(name, (), {})


def load_context(file: Path) -> tuple[Any, Any, list[str], str]:
    """The startup and main programs, and the names of the feeds and of the loss."""
    with file.open("rb") as opened:
        context = PlainUnpickler(opened).load()
    startup, program = (
        paddle.static.Program.parse_from_string(context[f"{name}_program_decs"])
        for name in ("startup", "main")
    )
    return startup, program, context["dataset"].input_names, context["loss_var_name"]


def load_resnet(folder: Path) -> tuple[Any, Any, list[str], str]:
    startup, program = (
        parse((folder / f"trainer_0_{name}_program.desc").read_bytes())
        for name in ("startup", "main")
    )
    return startup, program, ["feed_image", "feed_label"], RESNET_LOSS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("context", type=Path, help="or the folder resnet50_train")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--classes", type=int, required=True, help="the bound on labels")
    parser.add_argument("--batch_size", type=int, help="where the program leaves it open")
    arguments = parser.parse_args()
    paddle.enable_static()
    paddle.base.core.set_num_threads(arguments.threads)
    load = load_resnet if arguments.context.is_dir() else load_context
    startup, program, names, loss = load(arguments.context)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)

    # Made beforehand, so Paddle's steps include no data loading, unlike ours.
    random = np.random.default_rng(0)
    bounds = {
        op.input("Ids")[0]: program.global_block().var(op.input("W")[0]).shape[0]
        for op in program.global_block().ops
        if op.type == "lookup_table_v2"
    }

    def draw(name: str) -> np.ndarray:
        feed = program.global_block().var(name)
        shape = [arguments.batch_size if size < 0 else size for size in feed.shape]
        if feed.dtype == paddle.int64:
            return random.integers(bounds.get(name, arguments.classes), size=shape)
        return random.random(shape, np.float32)

    batches = itertools.cycle([{name: draw(name) for name in names} for _ in range(BATCHES)])
    for line in sys.stdin:
        ends = [time.perf_counter()]
        for _ in range(int(line)):
            executor.run(program, next(batches), [loss], use_program_cache=True)
            ends.append(time.perf_counter())
        answer = {
            "step_seconds": [end - start for start, end in itertools.pairwise(ends)],
            "host_peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "version": paddle.__version__,
        }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
