"""Runs the bundle's programs on this host, within one deadline."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]


class CheckFailed(Exception):
    pass


class CheckSkipped(Exception):
    pass


def library_path() -> str:
    """Ours, then the user's, then NVIDIA's libraries as PyTorch's wheels install them."""
    wheels = [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders = [BUNDLE / "lib", os.environ.get("LD_LIBRARY_PATH"), *wheels]
    return ":".join(str(folder) for folder in folders if folder)


@dataclass
class Host:
    scratch: Path
    deadline: float

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, *command: str | Path, limit: float) -> subprocess.CompletedProcess[str]:
        seconds = min(limit, self.seconds_left())
        if seconds < 1:
            raise CheckSkipped("no time was left")
        with subprocess.Popen(
            command,
            cwd=self.scratch,
            env=os.environ | {"LD_LIBRARY_PATH": library_path()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                raise CheckFailed(f"it had not ended after {seconds:.0f} s") from None
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def shakedown(self, *arguments: str, limit: float = 60) -> Any:
        """The command's JSON document. A classified error fails the check."""
        ended = self.run(BUNDLE / "bin/shakedown", *arguments, "--json", limit=limit)
        if not ended.stdout:
            raise CheckFailed(f"status {ended.returncode}: {ended.stderr.strip()[-300:]}")
        result = json.loads(ended.stdout)
        if result.get("ErrorType"):
            raise CheckFailed(f"{result['ErrorType']}: {result['error_message']}")
        return result
