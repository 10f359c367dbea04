"""Runs `shakedown doctor`, alone or under compute-sanitizer, and outlives a row that hangs."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bundle.host import (
    SHAKEDOWN,
    CheckFailed,
    CheckSkipped,
    Host,
    OutOfTime,
    Process,
    json_lines,
    show,
)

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
class Tally:
    rows: int = 0
    # The position of the first row that has not ended.
    next_row: int = 0
    checks: int = 0
    expected_fallbacks: int = 0
    failed_rows: set[str] = field(default_factory=set)
    processes: list[Process] = field(default_factory=list)

    def fail(self, row: str, message: str) -> None:
        self.failed_rows.add(row)
        show(f"{row}\n    {message}")

    def require_no_failure(self) -> None:
        if self.failed_rows:
            raise CheckFailed(
                f"{len(self.failed_rows)} of {self.rows} rows failed, as listed above; "
                f"{self.next_row} were run"
            )


def follow(host: Host, process: Process, progress: Path, tally: Tally) -> None:
    """Counts the rows of one process as they end, until it ends or a row takes too long."""
    seen = size = 0
    running = None

    def has_news() -> bool:
        return process.ended() or progress.stat().st_size > size

    try:
        while True:
            host.wait(has_news)
            ended = process.ended()
            size = progress.stat().st_size
            for event in json_lines(progress)[seen:]:
                seen += 1
                tally.rows = event["rows"]
                outcome = event["outcome"]
                running = event["row"] if outcome is None else None
                if outcome is None:
                    continue
                tally.next_row += 1
                tally.checks += outcome["checks"]
                tally.expected_fallbacks += sum(each["expected"] for each in outcome["fallbacks"])
                for failure in outcome["failures"]:
                    tally.fail(failure["row"], f"{failure['how']}: {failure['message']}")
            if ended:
                break
        cause = f"doctor ended with {process.last_words()}"
    except CheckFailed as hang:
        cause = str(hang)
    if running is not None:
        tally.next_row += 1
        tally.fail(running, cause)
    elif seen == 0 or (process.popen.poll() != 0 and not tally.failed_rows):
        raise CheckFailed(cause)


def run_rows(host: Host, command: Sequence[str | Path], tally: Tally) -> str:
    """A crash or a hang ends one process, and the next starts with the row after it."""
    try:
        while not tally.processes or tally.next_row < tally.rows:
            progress = host.new_path("rows.jsonl")
            progress.touch()
            flags = [f"--progress={progress}", f"--first_row={tally.next_row}"]
            with host.start([*command, *flags], host.environment()) as process:
                tally.processes.append(process)
                follow(host, process, progress, tally)
    except OutOfTime as reason:
        tally.require_no_failure()
        raise OutOfTime(f"{reason}, after {tally.next_row} rows had passed") from None
    tally.require_no_failure()
    return f"{tally.checks} checks in {tally.rows} rows"


def doctor(device: str, ops: Sequence[str]) -> list[str | Path]:
    return [SHAKEDOWN, "doctor", f"--device={device}", *(f"--op={op}" for op in ops)]


def kernels(host: Host, device: str, ops: Sequence[str]) -> str:
    tally = Tally()
    summary = run_rows(host, doctor(device, ops), tally)
    return summary + f", with {tally.expected_fallbacks} expected fallbacks" * (device == "cuda")


def sanitizer(host: Host, tool: str, ops: Sequence[str]) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if host.emulator:
        raise CheckSkipped("it needs a real GPU; the emulator checks accesses and races itself")
    if program is None:
        raise CheckSkipped("compute-sanitizer is not installed")
    # The libraries' kernels are slow under it, and not ours to fix. NCCL expects some of its CUDA
    # calls to fail, and we check the status of ours.
    command: list[str | Path] = [program, f"--tool={tool}", "--error-exitcode=9"]
    command += ["--kernel-name=kns=shakedown", "--report-api-errors=no"]

    # Some sandboxes do not let it attach to the GPU.
    with host.start([*command, *doctor("cuda", ["logical_not"])], host.environment()) as probe:
        host.wait(probe.ended)
    if probe.popen.returncode != 0 and "not supported" in probe.output().lower():
        raise CheckSkipped("compute-sanitizer does not support this device here")

    tally = Tally()
    try:
        return run_rows(host, [*command, *doctor("cuda", ops), "--plain_kernels"], tally)
    except (CheckFailed, OutOfTime):
        # What it found counts even if the time ran out.
        if findings := sanitizer_findings("".join(each.output() for each in tally.processes)):
            show("\n".join(findings[:60]))
            raise CheckFailed("its report is above") from None
        raise


def sanitizer_findings(output: str) -> list[str]:
    """The lines of compute-sanitizer's report, without its banner and its summary."""
    lines = [line.strip("= ") for line in output.splitlines() if line.startswith("=========")]
    return [line for line in lines if line and "SANITIZER" not in line and "SUMMARY" not in line]
