"""Times training steps of Shakedown and of each kind of PyTorch, in turns, and prints a table."""

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reference.sizes import Sizes


@dataclass(frozen=True)
class Workload:
    sizes: Sizes
    # In each turn: steps that warm the caches, then steps that count.
    warm_steps: int
    timed_steps: int
    # Data-parallel, with one thread each if there are several. The batch is global.
    ranks: int = 1

    def threads(self, options: argparse.Namespace) -> int:
        return options.threads if self.ranks == 1 else 1


GPT_MINI = Sizes("gpt2", 8, 4, 256, heads=4, seq_len=128, vocab_size=8192)
WORKLOADS = {
    "mlp-tiny": Workload(Sizes("mlp", 16, 4, 64), 100, 500),
    "mlp": Workload(Sizes("mlp", 256, 4, 1024), 3, 12),
    "gpt-mini": Workload(GPT_MINI, 1, 4),
    "gpt-mini-dp2": Workload(GPT_MINI, 1, 4, ranks=2),
    "gpt2-124m": Workload(Sizes("gpt2", 2, 12, 768, heads=12, seq_len=256, vocab_size=50257), 1, 1),
}


@dataclass(frozen=True)
class Peer:
    build: str
    compiled: bool
    tuned_malloc: bool = True

    def __str__(self) -> str:
        name = {"mkl": "MKL", "openblas": "OpenBLAS"}[self.build]
        malloc = "" if self.tuned_malloc else ", plain malloc"
        return f"{name} {'compiled' if self.compiled else 'eager'}{malloc}"


# Tuned malloc is faster but holds on to memory, so one peer goes without it.
PEERS = [Peer(build, compiled) for build in ("mkl", "openblas") for compiled in (False, True)]
PEERS.append(Peer("openblas", compiled=False, tuned_malloc=False))

# Long enough for the last runner's threads to stop spinning.
PAUSE_SECONDS = 0.3


@dataclass
class Measurements:
    # The median step of each turn.
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def add(self, step_seconds: list[float], peak_bytes: int) -> None:
        self.seconds.append(statistics.median(step_seconds))
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        time.sleep(PAUSE_SECONDS)

    def milliseconds(self) -> float:
        return 1e3 * statistics.median(self.seconds)


def start_peer(
    peer: Peer, workload: Workload, options: argparse.Namespace, stack: ExitStack
) -> list[subprocess.Popen[str]]:
    """Returns a process for each rank."""
    threads = workload.threads(options)
    programs = options.environments / f"pytorch-{peer.build}" / "bin"
    # These two variables would hold OpenBLAS to kernels for older processors.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    environment |= {"CXX": str(programs / "g++"), "OMP_NUM_THREADS": str(threads)}
    if peer.tuned_malloc:
        environment |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
    command = [programs / "python", "-B", "-m", "benchmarks.pytorch_peer"]
    command += [json.dumps(asdict(workload.sizes)), f"--threads={threads}"]
    command += ["--compile"] if peer.compiled else []
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command += [f"--ranks={workload.ranks}", f"--rendezvous={folder}/store"]
    processes = []
    for rank in range(workload.ranks):
        process = subprocess.Popen(
            [*command, f"--rank={rank}"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(stack.enter_context(process))
        # A rank whose peer failed would wait for it for half an hour.
        stack.callback(process.kill)
    return processes


def run_peer(processes: list[subprocess.Popen[str]], steps: int) -> Any:
    """As in our results, a step is the slowest rank's, and the memory the hungriest's."""
    for process in processes:
        print(steps, file=process.stdin, flush=True)
    answers = []
    waiting = [process.stdout for process in processes if process.stdout]
    while waiting:
        output = select.select(waiting, [], [])[0][0]
        waiting.remove(output)
        answers.append(
            json.loads(output.readline() or sys.exit("PyTorch failed; its error is above"))
        )
    each_step = zip(*(answer["step_seconds"] for answer in answers), strict=True)
    hungriest = max(answers, key=lambda answer: answer["host_peak_bytes"])
    return hungriest | {"step_seconds": [max(seconds) for seconds in each_step]}


def run_shakedown(options: argparse.Namespace, *arguments: str | Path) -> Any:
    command = [options.binaries / "shakedown", *arguments, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    if result["ErrorType"]:
        sys.exit(f"{result['ErrorType']}: {result['error_message']}")
    return result


def measure(name: str, options: argparse.Namespace) -> tuple[str, str]:
    """Returns the workload's row of the table, and a line on what it ran on."""
    workload = WORKLOADS[name]
    steps = workload.warm_steps + workload.timed_steps
    flags = [f"--profile_start_step={workload.warm_steps}", f"--profile_end_step={steps}"]
    flags += [f"--threads={workload.threads(options)}", "--device=cpu"]
    ours = Measurements()
    theirs = {peer: Measurements() for peer in PEERS}
    with ExitStack() as stack:
        trial = stack.enter_context(tempfile.TemporaryDirectory())
        strategy = f"--strategy=dp={workload.ranks}"
        run_shakedown(options, "pack", "--out", trial, strategy, *workload.sizes.flags())
        processes = {}
        for peer in PEERS:
            print(f"{name}: starting PyTorch ({peer})", file=sys.stderr)
            processes[peer] = start_peer(peer, workload, options, stack)
            run_peer(processes[peer], 2)
        for turn in range(options.turns):
            print(f"{name}: turn {turn + 1} of {options.turns}", file=sys.stderr)
            for peer, ranks in processes.items():
                answer = run_peer(ranks, steps)
                timed = answer["step_seconds"][workload.warm_steps :]
                theirs[peer].add(timed, answer["host_peak_bytes"])
            result = run_shakedown(options, "replay", trial, *flags)
            ours.add(result["step_seconds"], result["host_peak_bytes"])

    for peer, found in theirs.items():
        figures = f"{found.milliseconds():.4g} ms, {found.peak_bytes >> 20} MiB"
        print(f"{name}: PyTorch ({peer}): {figures}", file=sys.stderr)
    fastest = min(PEERS, key=lambda peer: theirs[peer].milliseconds())
    ratios = [a / b for a, b in zip(theirs[fastest].seconds, ours.seconds, strict=True)]
    leanest = min(found.peak_bytes for found in theirs.values())
    cells = [
        f"`{name}`",
        f"{ours.milliseconds():.4g}",
        f"{theirs[fastest].milliseconds():.4g} ({fastest})",
        f"**{statistics.median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{ours.peak_bytes >> 20}",
        f"{leanest >> 20}",
    ]
    hardware = result["reproduce"]["hardware"]
    threads = workload.ranks * workload.threads(options)
    setting = f"{hardware}, {threads} threads, PyTorch {answer['version']}"
    return f"| {' | '.join(cells)} |", setting


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="run just this workload")
    parser.add_argument("--turns", type=int, default=5, help="how often each runner is timed")
    parser.add_argument("--threads", type=int, default=2, help="for the workloads of one rank")
    parser.add_argument("--binaries", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turns < 1 or options.threads < 1:
        parser.error("--turns and --threads must be at least 1")

    measured = [measure(name, options) for name in options.only or WORKLOADS]
    print(f"{measured[0][1]}, {options.turns} turns\n")
    print("| Workload | Ours, ms | PyTorch, ms | Speed-up (range) | Ours, MiB | PyTorch, MiB |")
    print("|---|---|---|---|---|---|")
    print("\n".join(row for row, _ in measured))


if __name__ == "__main__":
    main()
