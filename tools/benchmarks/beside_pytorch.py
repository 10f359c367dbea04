"""Times Shakedown in turns with each kind of PyTorch."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass

from benchmarks import beside_paddle
from benchmarks.turns import TUNED_MALLOC, Measurements, row, run_peer, run_shakedown
from benchmarks.workloads import RESNET, Workload

# How many of the peers go on after the first two turns.
FINALISTS = 2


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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Contest:
    def __init__(self, workload: Workload, options: argparse.Namespace, stack: ExitStack) -> None:
        self.workload, self.options, self.stack = workload, options, stack
        self.threads = options.threads if workload.ranks == 1 else 1
        self.steps = workload.warm_steps + workload.timed_steps
        self.trial = stack.enter_context(tempfile.TemporaryDirectory())
        run_shakedown(options, "pack", "--out", self.trial, *workload.pack_flags())
        self.running: dict[Peer | beside_paddle.Peer, list[subprocess.Popen[str]]] = {}

    def launch(self, peer: Peer, launcher: list[str], *flags: str) -> subprocess.Popen[str]:
        programs = self.options.environments / f"pytorch-{peer.build}" / "bin"
        # These two variables would hold OpenBLAS to kernels for older processors.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        }
        environment |= {"CXX": str(programs / "g++"), "OMP_NUM_THREADS": str(self.threads)}
        if self.options.avx2:
            environment["OPENBLAS_CORETYPE"] = "Haswell"
        if peer.tuned_malloc:
            environment |= TUNED_MALLOC
        command = [programs / "python", "-B", *launcher, "-m", "benchmarks.pytorch_peer"]
        command += [json.dumps(asdict(self.workload.sizes)), f"--threads={self.threads}"]
        command += [*self.workload.peer_flags(), *flags, *["--compile"] * peer.compiled]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
        self.stack.enter_context(process)
        # A rank whose peer failed would wait for it for half an hour.
        self.stack.callback(process.terminate)
        return process

    def rendezvous(self) -> str:
        return f"--rendezvous={self.stack.enter_context(tempfile.TemporaryDirectory())}/store"

    def start(self, peer: Peer | beside_paddle.Peer) -> list[subprocess.Popen[str]]:
        """Returns a process for each rank, past its first steps."""
        if isinstance(peer, Peer):
            store = self.rendezvous()
            ranks = [
                self.launch(peer, [], store, f"--rank={rank}")
                for rank in range(self.workload.ranks)
            ]
        else:
            flags = [
                str(RESNET),
                "--classes=1000",
                f"--batch_size={self.workload.sizes.batch_size}",
            ]
            ranks = [beside_paddle.start_peer(peer, flags, self.options, self.stack)]
        run_peer(ranks, 1 if self.workload.timed_steps < 3 else 2)
        return ranks

    def time_peer(self, peer: Peer | beside_paddle.Peer, found: Measurements) -> str:
        """Returns its version."""
        if self.workload.whole and isinstance(peer, Peer):
            launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={self.workload.ranks}"]
            launcher += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
            started = time.perf_counter()
            process = self.launch(peer, launcher, self.rendezvous(), f"--steps={self.steps}")
            answer = json.loads(process.communicate()[0] or sys.exit("The peer failed"))
            found.add([time.perf_counter() - started], answer["host_peak_bytes"])
        else:
            self.running[peer] = self.running.get(peer) or self.start(peer)
            answer = run_peer(self.running[peer], self.steps)
            found.add(answer["step_seconds"][self.workload.warm_steps :], answer["host_peak_bytes"])
        return str(answer["version"])

    def time_ours(self, found: Measurements) -> tuple[str, float]:
        """Returns the hardware, and the arena over the least that is alive at once."""
        flags = [f"--profile_start_step={self.workload.warm_steps}", "--device=cpu"]
        flags += [f"--profile_end_step={self.steps}", f"--threads={self.threads}"]
        started = time.perf_counter()
        result = run_shakedown(self.options, "replay", self.trial, *flags)
        whole = [time.perf_counter() - started]
        found.add(
            whole if self.workload.whole else result["step_seconds"], result["host_peak_bytes"]
        )
        memory = result["device_memory"]
        alive = memory["parameters"] + memory["other_state"] + memory["temporaries_lower_bound"]
        return result["reproduce"]["hardware"], result["peak_bytes"] / alive

    def share_of_peak(self, step_seconds: float) -> float:
        command = [
            self.options.binaries / "benchmark_peak",
            str(self.workload.ranks * self.threads),
        ]
        peak = 1e9 * float(subprocess.check_output(command))
        return self.workload.matmul_flops() / step_seconds / peak


def measure(name: str, workload: Workload, options: argparse.Namespace) -> tuple[str, str]:
    """Returns the workload's row of the table, and a line on what it ran on."""
    # Compiling takes longer than a whole trial.
    peers: list[Peer | beside_paddle.Peer] = [
        p for p in PEERS if not (workload.whole and p.compiled)
    ]
    if workload.sizes.model == "resnet50":
        peers += beside_paddle.RESNET_PEERS
    theirs = {peer: Measurements() for peer in peers}
    ours, shares = Measurements(), []
    versions: dict[object, str] = {}
    with ExitStack() as stack:
        contest = Contest(workload, options, stack)
        for turn in range(options.turns):
            print(f"{name}: turn {turn + 1} of {options.turns}", file=sys.stderr)
            # The fastest goes last, next to us.
            versions |= {peer: contest.time_peer(peer, theirs[peer]) for peer in reversed(peers)}
            hardware, arena = contest.time_ours(ours)
            shares.append(contest.share_of_peak(ours.seconds[-1]))
            peers.sort(key=lambda peer: min(theirs[peer].seconds))
            peers = peers[: FINALISTS if turn > 0 else None]

    for peer, found in theirs.items():
        figures = f"{found.milliseconds():.4g} ms, {found.peak_bytes >> 20} MiB"
        print(f"{name}: {peer}: {figures}", file=sys.stderr)
    share = f"{statistics.median(shares):.0%}" if workload.matmul_flops() else ""
    setting = f"{hardware}, {options.threads} threads, PyTorch {versions[PEERS[0]]}"
    return f"{row(name, ours, theirs)} {share} | {arena:.2f} |", setting
