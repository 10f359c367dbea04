"""Times Shakedown and Paddle's CPU executor on contexts that Paddle's tuner wrote."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.turns import TUNED_MALLOC, Measurements, row


@dataclass(frozen=True)
class Workload:
    model: str
    batch_size: int
    settings: dict[str, int]
    warm_steps: int
    timed_steps: int
    # Whether the time is a whole trial's, from spawn to exit, and not a step's.
    whole: bool = False


MLP = {"layers": 2, "dimension": 512, "vocab_size": 10}
GPT = {"layers": 4, "dimension": 256, "heads": 4, "seq_len": 128, "vocab_size": 8192}
WORKLOADS = {
    "paddle-mlp": Workload("mlp", 64, MLP, 2, 8),
    "paddle-gpt": Workload("gpt", 8, GPT, 1, 2),
    "paddle-mlp-trial": Workload("mlp", 64, MLP, 10, 20, whole=True),
}


@dataclass(frozen=True)
class Peer:
    environment: str
    mode: str

    def __str__(self) -> str:
        return f"Paddle {VERSIONS[self.environment]} {self.mode}"


VERSIONS = {"paddle": "2.6", "paddle3": "3"}
MODES = {
    "MKL": {},
    "MKL, PIR": {"FLAGS_enable_pir_in_executor": "1"},
    "oneDNN": {"FLAGS_use_mkldnn": "1"},
    # Paddle's MKL takes its slowest kernels on AMD processors unless it is told otherwise.
    "MKL for AVX2": {"MKL_DEBUG_CPU_TYPE": "5"},
    "MKL for AVX-512": {"MKL_DEBUG_CPU_TYPE": "7"},
}
PEERS = [Peer(environment, mode) for environment in VERSIONS for mode in MODES]
# In its oneDNN mode Paddle cannot train this program: it refuses the layout of a filter.
RESNET_PEERS = [Peer("paddle", "MKL"), Peer("paddle", "MKL for AVX2")]
# How many of the peers go on after the first turn.
FINALISTS = 2


def start_peer(
    peer: Peer, flags: list[str], options: argparse.Namespace, stack: ExitStack
) -> subprocess.Popen[str]:
    environment = os.environ | TUNED_MALLOC | MODES[peer.mode]
    environment |= {"FLAGS_enable_pir_api": "0", "OMP_NUM_THREADS": str(options.threads)}
    command = [options.environments / peer.environment / "bin/python", "-B", "-m"]
    command += ["benchmarks.paddle_peer", *flags, f"--threads={options.threads}"]
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def record_context(name: str, options: argparse.Namespace, folder: Path) -> Path:
    workload = WORKLOADS[name]
    case = f"{workload.model}-serial"
    command = [options.environments / "paddle/bin/python", "-B", "-m"]
    command += ["reference.record_paddle_tuner", folder, case, "--sample"]
    command += [
        f"--batch_size={workload.batch_size}",
        f"--settings={json.dumps(workload.settings)}",
    ]
    if (recorded := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(recorded.stderr)
    return folder / case / "profile_ctx.0"


class Contest:
    def __init__(self, name: str, options: argparse.Namespace, stack: ExitStack) -> None:
        self.workload, self.options, self.stack = WORKLOADS[name], options, stack
        self.steps = self.workload.warm_steps + self.workload.timed_steps
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.context = record_context(name, options, folder)
        self.running: dict[Peer, subprocess.Popen[str]] = {}

    def start(self, peer: Peer) -> subprocess.Popen[str]:
        flags = [str(self.context), f"--classes={self.workload.settings['vocab_size']}"]
        return start_peer(peer, flags, self.options, self.stack)

    def add(self, found: Measurements, answer: Any, started: float) -> None:
        whole = [time.perf_counter() - started]
        timed = answer["step_seconds"][-self.workload.timed_steps :]
        found.add(whole if self.workload.whole else timed, answer["host_peak_bytes"])

    def time_peer(self, peer: Peer, found: Measurements) -> bool:
        """Returns whether Paddle can run the program in this mode."""
        started = time.perf_counter()
        if self.workload.whole:
            line = self.start(peer).communicate(f"{self.steps}\n")[0]
        else:
            process = self.running[peer] = self.running.get(peer) or self.start(peer)
            print(self.steps, file=process.stdin, flush=True)
            line = process.stdout.readline() if process.stdout else ""
        if line:
            self.add(found, json.loads(line), started)
        return bool(line)

    def time_ours(self, found: Measurements) -> Any:
        command = [self.options.binaries / "shakedown-trial", "--rank=0", "--device_id=0"]
        command += [f"--ctx_filename={self.context}", f"--threads={self.options.threads}"]
        command += [f"--profile_start_step={self.workload.warm_steps}", "--device=cpu"]
        started = time.perf_counter()
        subprocess.run([*command, f"--profile_end_step={self.steps}"], capture_output=True)
        result = json.loads(self.context.with_name("result.json").read_bytes())
        if result["ErrorType"]:
            sys.exit(f"{result['ErrorType']}: {result['error_message']}")
        self.add(found, result, started)
        return result


def measure(name: str, options: argparse.Namespace) -> tuple[str, str]:
    """Returns the workload's row of the table, and a line on what it ran on."""
    ours = Measurements()
    theirs = {peer: Measurements() for peer in PEERS}
    peers = PEERS
    with ExitStack() as stack:
        contest = Contest(name, options, stack)
        for turn in range(options.turns):
            print(f"{name}: turn {turn + 1} of {options.turns}", file=sys.stderr)
            peers = [peer for peer in peers if contest.time_peer(peer, theirs[peer])]
            if not peers:
                sys.exit("Paddle failed in every mode; run benchmarks.paddle_peer to see why")
            peers = sorted(peers, key=lambda peer: theirs[peer].milliseconds())[:FINALISTS]
            result = contest.time_ours(ours)

    for peer, found in theirs.items():
        figures = f"{found.milliseconds():.4g} ms" if found.seconds else "cannot run it"
        print(f"{name}: {peer}: {figures}", file=sys.stderr)
    ran = {peer: found for peer, found in theirs.items() if found.seconds}
    return row(name, ours, ran), f"{result['reproduce']['hardware']}, {options.threads} threads"
