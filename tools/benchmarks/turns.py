"""What it takes to time Shakedown and its peers in turns."""

import argparse
import json
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}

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


def row(name: str, ours: Measurements, theirs: Mapping[Any, Measurements]) -> str:
    """Compares us with the fastest of the peers for time, and with the leanest for memory."""
    finalists = [peer for peer in theirs if len(theirs[peer].seconds) == len(ours.seconds)]
    fastest = min(finalists, key=lambda peer: theirs[peer].milliseconds())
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
    return f"| {' | '.join(cells)} |"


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
            json.loads(output.readline() or sys.exit("The peer failed; its error is above"))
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
