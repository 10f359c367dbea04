"""Checks and times Shakedown on this host's GPU, and prints one table."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.workloads import WORKLOADS, Workload
from bundle import checks, speed
from bundle.host import CheckFailed, CheckSkipped, Host
from reference.sizes import Sizes

GPT2_124M = Workload(Sizes("gpt2", 16, 12, 768, heads=12, seq_len=1024, vocab_size=50257), 3, 8)
# These have shared memory, where threads can race.
SHARING_OPS = [
    "batch_norm",
    "layer_norm",
    "reduce_mean",
    "scaled_dot_product_attention",
    "softmax_with_cross_entropy",
    "transpose2",
]


@dataclass
class Check:
    name: str
    run: Callable[[Host], str]
    gpus: int = 1


def trial(name: str, model: str, strategy: str, *flags: str, gpus: int = 1) -> Check:
    how = [f"--device={'cuda' if gpus else 'cpu'}", *flags]
    title = " ".join(["trial", name, strategy, *how])
    return Check(title, partial(checks.trial, model=model, strategy=strategy, flags=how), gpus)


def timing(name: str, workload: Workload, compiled: bool) -> Check:
    title = f"speed of {name} against PyTorch {'compiled' if compiled else 'eager'}"
    return Check(title, partial(speed.compare, workload=workload, compiled=compiled, device="cuda"))


def all_checks(ops: list[str]) -> list[Check]:
    switches = ["--no_graph", "--single_stream", "--plain_kernels", "--no_fusion"]
    return [
        Check("op table on the CPU", partial(checks.kernels, device="cpu", ops=ops), gpus=0),
        trial("gpt2", checks.GPT2, "dp=2", gpus=0),
        Check("op table on the GPU", partial(checks.kernels, device="cuda", ops=ops)),
        trial("mlp", checks.MLP, "dp=1"),
        trial("gpt2", checks.GPT2, "dp=1"),
        *(trial("gpt2", checks.GPT2, "dp=1", switch) for switch in switches),
        trial("gpt2", checks.GPT2, "dp=2", gpus=2),
        timing("mlp-tiny", WORKLOADS["mlp-tiny"], compiled=False),
        timing("gpt2-124m", GPT2_124M, compiled=True),
        Check("sanitizer memcheck", partial(checks.sanitizer, tool="memcheck", ops=ops)),
        Check(
            "sanitizer racecheck",
            partial(checks.sanitizer, tool="racecheck", ops=ops or SHARING_OPS),
        ),
    ]


def outcome(check: Check, host: Host, gpus: int) -> tuple[str, str]:
    try:
        if gpus < check.gpus:
            raise CheckSkipped(f"it needs {check.gpus} GPU(s)")
        return "passed", check.run(host)
    except CheckSkipped as reason:
        return "skipped", str(reason)
    except CheckFailed as reason:
        return "FAILED", str(reason)


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    parser.add_argument("--only", action="append", help="run the checks with this in their name")
    parser.add_argument("--op", action="append", default=[], help="test just this op's kernels")
    parser.add_argument("--seconds", type=float, default=470, help="end within so long")
    options = parser.parse_args()
    chosen = [
        check
        for check in all_checks(options.op)
        if not options.only or any(part in check.name for part in options.only)
    ]
    if not chosen:
        parser.error("--only matches no check")

    with tempfile.TemporaryDirectory() as scratch:
        host = Host(Path(scratch), time.monotonic() + options.seconds)
        try:
            machine = host.shakedown("doctor", "--device=cpu", "--op=assign")
        except (CheckFailed, CheckSkipped) as reason:
            sys.exit(f"The bundle does not run here: {reason}")
        gpus = machine["gpus"]
        rows = [("GPU", "passed", "", "; ".join(gpus))]
        if not gpus:
            rows = [("GPU", "FAILED", "", machine["no_gpu_reason"])]
        for check in chosen:
            print(check.name, file=sys.stderr, flush=True)
            start = time.monotonic()
            status, detail = outcome(check, host, len(gpus))
            rows.append((check.name, status, f"{time.monotonic() - start:.0f}", detail))

    versions = [f"{name} {version}" for name, version in machine["libraries"].items()]
    print(f"\n{', '.join([machine['build'], *versions])}\n")
    print("| Check | Outcome | Seconds | Detail |\n|---|---|---|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return 1 if any(row[1] == "FAILED" for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
