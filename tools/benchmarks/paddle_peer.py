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

import numpy as np
import paddle

BATCHES = 4


class PlainUnpickler(pickle.Unpickler):
    """Spares the peer the import of the dataset's module, and of Paddle's distributed one."""

    def find_class(self, module: str, name: str) -> type:
        return type(name, (), {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("context", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--classes", type=int, required=True, help="the bound on labels")
    arguments = parser.parse_args()
    with arguments.context.open("rb") as file:
        context = PlainUnpickler(file).load()
    paddle.enable_static()
    paddle.base.core.set_num_threads(arguments.threads)
    startup, program = (
        paddle.static.Program.parse_from_string(context[f"{name}_program_decs"])
        for name in ("startup", "main")
    )
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)

    # Made beforehand, so Paddle's steps include no data loading, as ours do.
    random = np.random.default_rng(0)
    feeds = [program.global_block().var(name) for name in context["dataset"].input_names]
    bounds = {
        op.input("Ids")[0]: program.global_block().var(op.input("W")[0]).shape[0]
        for op in program.global_block().ops
        if op.type == "lookup_table_v2"
    }
    batches = itertools.cycle(
        [
            {
                feed.name: random.integers(
                    bounds.get(feed.name, arguments.classes), size=feed.shape
                )
                if feed.dtype == paddle.int64
                else random.random(feed.shape, np.float32)
                for feed in feeds
            }
            for _ in range(BATCHES)
        ]
    )
    for line in sys.stdin:
        ends = [time.perf_counter()]
        for _ in range(int(line)):
            executor.run(program, next(batches), [context["loss_var_name"]], use_program_cache=True)
            ends.append(time.perf_counter())
        answer = {
            "step_seconds": [end - start for start, end in itertools.pairwise(ends)],
            "host_peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "version": paddle.__version__,
        }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
