"""Runs trials with seeded random faults, and checks how each ends."""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import hosts

STRATEGIES = {"dp=2": 2, "tp=2": 2, "pp=2": 2, "dp=2,tp=2": 4, "dp=2,pp=2": 4, "dp=4,zero=3": 4}
LAYOUTS = ["one host", "shared folder", "address"]
WORKER_SIGNALS = {
    f"worker {name}": signal.Signals[name]
    for name in ("SIGKILL", "SIGABRT", "SIGSEGV", "SIGTERM", "SIGSTOP")
}
RANK_SIGNALS = {f"rank {name}": signal.Signals[name] for name in ("SIGKILL", "SIGTERM", "SIGSTOP")}
OTHER_FAULTS = ["never starts", "damaged context", "foreign context", "full disk", "read-only"]
FAULTS = [*WORKER_SIGNALS, *RANK_SIGNALS, *OTHER_FAULTS, "partition", "none"]
CLASSES = {
    "worker SIGSTOP": {"ExecutionTimeoutError"},
    "rank SIGKILL": {"UnavailableError"},
    # Before it has joined, such a rank is one that never started.
    "rank SIGTERM": {"FatalError", "UnavailableError"},
    "rank SIGSTOP": {"ExecutionTimeoutError", "UnavailableError"},
    "partition": {"ExecutionTimeoutError", "UnavailableError"},
    "never starts": {"UnavailableError"},
    "damaged context": {"InvalidArgumentError"},
    "foreign context": {"InvalidArgumentError"},
}
WORK = Path("/run/work")
OUT = WORK / "out"


class Trial:
    def __init__(self, options, seed):
        self.options = options
        draw = random.Random(seed)
        self.fault = FAULTS[seed % len(FAULTS)]
        self.layout = draw.choice(LAYOUTS[self.fault == "partition" :])
        self.strategy = draw.choice(list(STRATEGIES))
        self.size = STRATEGIES[self.strategy]
        self.victim = draw.randrange(self.size)
        # From the spawn, through set-up, to well into the steps.
        self.moment = 10 ** draw.uniform(-3, -0.3)
        self.seed = seed
        self.ranks = {}

    def __str__(self):
        return (
            f"seed {self.seed}: {self.fault} on rank {self.victim} of {self.strategy}, "
            f"{self.layout}, after {self.moment:.3f} s"
        )

    def folder_of(self, rank):
        return OUT / (f"host{rank}" if self.layout == "address" else "shared")

    def start(self, rank):
        spread = self.layout != "one host"
        trial = WORK / self.strategy
        if rank == self.victim and self.fault.endswith("context"):
            trial = WORK / f"{self.fault.split()[0]}-{self.strategy}"
        steps = 6 if self.fault in ("none", "full disk", "read-only") else 10_000_000
        words = [*hosts.on(rank if spread else 0), self.options.binaries / "shakedown-trial"]
        words += [f"--ctx_filename={trial}", f"--timeout={self.options.timeout}", "--threads=1"]
        words += [f"--result_filename={self.folder_of(rank)}/result.json"]
        words += ["--profile_start_step=1", f"--profile_end_step={steps}"]
        words += ["--rendezvous=launcher"] * (self.layout == "address")
        environment = {
            "RANK": rank,
            "WORLD_SIZE": self.size,
            "LOCAL_WORLD_SIZE": 1 if spread else self.size,
        }
        environment |= {"MASTER_ADDR": hosts.address(0), "MASTER_PORT": 29500}
        with open(WORK / f"said.{rank}", "w") as said:
            self.ranks[rank] = subprocess.Popen(
                words,
                env=os.environ | {name: str(value) for name, value in environment.items()},
                stderr=said,
                start_new_session=True,
            )

    def said(self, rank):
        return (WORK / f"said.{rank}").read_text()

    def worker(self):
        # The server of a rendezvous at an address is started first.
        serves = self.layout == "address" and self.victim == 0
        pid = self.ranks[self.victim].pid
        hosts.wait_until(lambda: len(hosts.children_of(pid)) > serves, "the worker")
        return hosts.children_of(pid)[-1]

    def strike(self):
        """Returns whether the others must notice it at once."""
        time.sleep(self.moment)
        all_joined = all("process" in self.said(rank) for rank in self.ranks)
        if self.fault in WORKER_SIGNALS:
            os.kill(self.worker(), WORKER_SIGNALS[self.fault])
        elif self.fault == "rank SIGSTOP":
            os.killpg(self.ranks[self.victim].pid, signal.SIGSTOP)
        elif self.fault in RANK_SIGNALS:
            self.ranks[self.victim].send_signal(RANK_SIGNALS[self.fault])
        elif self.fault == "partition":
            hosts.cut_off(self.victim)
        elif self.fault == "full disk":
            with contextlib.suppress(OSError), open(OUT / "filler", "wb", buffering=0) as filler:
                while filler.write(bytes(1 << 20)):
                    pass
        return all_joined and "SIG" in self.fault and "SIGSTOP" not in self.fault

    def run(self):
        """Returns how long the others took to end, if they had to at once."""
        for rank in range(self.size):
            self.folder_of(rank).mkdir(exist_ok=True)
            (self.folder_of(rank) / "result.json").unlink(missing_ok=True)
        if self.fault == "read-only":
            hosts.run("mount", "-o", "remount,ro", OUT)
        try:
            for rank in range(self.size):
                if (self.fault, rank) != ("never starts", self.victim):
                    self.start(rank)
            at_once = self.strike()
            struck = time.monotonic()
            for rank, process in self.ranks.items():
                if (self.fault, rank) != ("rank SIGSTOP", self.victim):
                    process.wait(2 * self.options.timeout + 20)
            seconds = time.monotonic() - struck
        finally:
            self.restore()
        assert not at_once or seconds < self.options.prompt, f"the others took {seconds:.2f} s"
        self.check_results()
        hosts.require_no_process()
        self.check_nothing_is_left()
        return seconds if at_once else 0

    def restore(self):
        # As a launcher would.
        for process in self.ranks.values():
            if process.poll() is None:
                process.kill()
                process.wait()
        if self.fault == "rank SIGSTOP":
            # A child frozen in fork has not yet asked to die with its parent. It must on waking.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.ranks[self.victim].pid, signal.SIGCONT)
        if self.fault == "partition":
            hosts.reconnect(self.victim)
        if self.fault == "read-only":
            hosts.run("mount", "-o", "remount,rw", OUT)
        (OUT / "filler").unlink(missing_ok=True)

    def check_results(self):
        struck_down = self.fault in (*RANK_SIGNALS, "partition")
        for rank, process in self.ranks.items():
            file = self.folder_of(rank) / "result.json"
            if struck_down and rank == self.victim:
                continue
            if self.fault in ("full disk", "read-only") and not file.exists():
                cause = "No space left" if self.fault == "full disk" else "Read-only"
                assert process.returncode == 1
                assert any(cause in self.said(other) for other in self.ranks)
                continue
            result = json.loads(file.read_text())
            if result["ErrorType"] is None:
                assert self.fault in ("none", "full disk"), result
                assert len(result["losses"]) == 6
                assert process.returncode == 0 or self.fault == "full disk"
            else:
                assert self.fault != "none" and process.returncode == 1, result
                self.check_blame(result)

    def check_blame(self, result):
        failure = (result["ErrorType"], result["error_rank"], result["error_message"])
        if self.fault == "full disk":
            return
        assert result["ErrorType"] in CLASSES.get(self.fault, {"FatalError"}), failure
        blamed = {self.victim}
        # Silence on a link has two ends, and so has a disagreement.
        if self.fault in ("partition", "rank SIGSTOP"):
            blamed.add(None)
        if self.fault == "foreign context":
            blamed = set(self.ranks)
        assert result["error_rank"] in blamed, failure

    def check_nothing_is_left(self):
        left = [*OUT.glob("*/.*"), *hosts.SCRATCH.iterdir()]
        if left and self.fault in ("rank SIGKILL", "rank SIGSTOP"):
            # A killed supervisor cannot tidy up, so the next run must.
            self.fault, self.ranks = "none", {}
            self.run()
        else:
            assert not left, left


def prepare(binaries):
    OUT.mkdir(parents=True)
    hosts.run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", OUT)
    for strategy, size in STRATEGIES.items():
        for prefix, seed in (("", 0), ("foreign-", 1), ("damaged-", 0)):
            flags = [f"--out={WORK}/{prefix}{strategy}", f"--strategy={strategy}", f"--seed={seed}"]
            hosts.run(binaries / "shakedown", "pack", *hosts.MODEL, "--learning_rate=0", *flags)
        for rank in range(size):
            os.truncate(WORK / f"damaged-{strategy}/profile_ctx.{rank}", 100)


def soak(options):
    hosts.enter()
    prepare(options.binaries)
    counts, slowest, failures = collections.Counter(), 0, 0
    for seed in range(options.seed, options.seed + options.trials):
        trial = Trial(options, seed)
        name = str(trial)
        counts[trial.fault] += 1
        try:
            slowest = max(slowest, trial.run())
        except (AssertionError, OSError, ValueError, subprocess.TimeoutExpired) as error:
            failures += 1
            said = "".join(trial.said(rank)[-500:] for rank in trial.ranks)
            print(f"FAILED {name}: {error!r}\n{said}", flush=True)
    print(f"{options.trials} trials, {failures} failed; the slowest exit took {slowest:.2f} s")
    print(dict(counts))
    return failures > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=lambda text: Path(text).resolve())
    parser.add_argument("--trials", type=int, default=len(FAULTS))
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--jobs", type=int, default=1, help="each has hosts of its own")
    parser.add_argument("--timeout", type=float, default=2, help="of each trial")
    parser.add_argument("--prompt", type=float, default=2, help="seconds to end after a death")
    options = parser.parse_args()
    if options.jobs == 1:
        return soak(options)
    hosts.skip_unless_possible()
    each = -(-options.trials // options.jobs)
    command = [sys.executable, "-B", *sys.argv, "--jobs=1", f"--trials={each}"]
    jobs = [
        subprocess.Popen([*command, f"--seed={options.seed + job * each}"])
        for job in range(options.jobs)
    ]
    return sum(job.wait() != 0 for job in jobs)


if __name__ == "__main__":
    sys.exit(main())
