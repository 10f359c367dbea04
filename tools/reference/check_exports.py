"""Has a framework's own package read what `shakedown plan` exports for it.

Each module in exports/ lists its cases, and checks one rank of a case. The degrees and the batch
that the framework derives must be the strategy's. Where it can, it then trains two steps.
"""

import argparse
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

from reference.exports.case import SEQUENCE, Case, Rank

FRAMEWORKS = ("accelerate", "deepspeed", "megatron", "paddle", "torchtitan")
SECONDS_FOR_A_CASE = 120


def export(shakedown: Path, case: Case, folder: Path) -> Path:
    (folder / "config.json").write_text(json.dumps(case.model))
    command = [str(shakedown), "plan", "--model", str(folder / "config.json"), "--random_weights"]
    command += ["--batch_size", str(case.batch), "--seq_len", str(SEQUENCE)]
    command += ["--hardware", "h100-80gb", "--strategy", case.strategy]
    done = subprocess.run([*command, "--out", str(folder / "plan")], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"shakedown plan failed: {done.stdout}{done.stderr}")
    return folder / "plan"


def run_rank(framework: ModuleType, case: Case, rank: Rank) -> None:
    os.chdir(rank.folder)
    with open(f"log.{rank.index}", "w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.update(RANK=str(rank.index), LOCAL_RANK=str(rank.index), WORLD_SIZE=str(case.ranks))
    os.environ.update(LOCAL_WORLD_SIZE=str(case.ranks), MASTER_ADDR="127.0.0.1")
    framework.check(case, rank)


def run_case(shakedown: Path, framework: ModuleType, case: Case, folder: Path) -> None:
    file = export(shakedown, case, folder) / framework.FILE
    if not file.exists():
        raise RuntimeError(f"{framework.FILE} was not written")
    # Forked, so that the framework is imported only once.
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(framework, case, Rank(index, file, folder)))
        for index in range(framework.processes(case))
    ]
    for process in ranks:
        process.start()
    deadline = time.monotonic() + SECONDS_FOR_A_CASE
    try:
        while not all(process.exitcode == 0 for process in ranks):
            late = time.monotonic() > deadline
            for index, process in enumerate(ranks):
                if process.exitcode or (late and process.is_alive()):
                    log = (folder / f"log.{index}").read_text()[-4000:]
                    raise RuntimeError(f"rank {index} {'hung' if late else 'failed'}:\n{log}")
            alive = [process.sentinel for process in ranks if process.is_alive()]
            multiprocessing.connection.wait(alive, timeout=0.2)
    finally:
        for process in ranks:
            process.kill()
            process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("--only", default="", help="the cases whose strategy has this text")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
    os.environ.update(CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    framework = importlib.import_module(f"reference.exports.in_{arguments.framework}")
    cases = [case for case in framework.CASES if arguments.only in case.strategy]
    failures = 0
    for case in cases:
        name = f"{arguments.framework}, {case.model['model_type']}, {case.strategy}"
        with tempfile.TemporaryDirectory() as folder:
            try:
                run_case(arguments.shakedown.resolve(), framework, case, Path(folder))
                print(f"{'trained' if case.trains else 'accepted':9}{name}", flush=True)
            except RuntimeError as error:
                failures += 1
                print(f"{'FAILED':9}{name}: {error}", flush=True)
    return 1 if failures or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
