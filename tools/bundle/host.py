"""Runs the bundle's programs on this host, within one deadline."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]
SHAKEDOWN = BUNDLE / "bin/shakedown"


class CheckFailed(Exception):
    pass


class CheckSkipped(Exception):
    """The check does not apply to this host."""


class OutOfTime(Exception):
    """The time for all checks ran out, which says nothing about this one."""


def show(text: str) -> None:
    """Prints a check's details at once, indented so that they stand apart from the table's rows."""
    print("".join(f"    {line}\n" for line in text.splitlines()), end="", flush=True)


def json_lines(file: Path) -> list[Any]:
    """The JSON objects that fill a line. Libraries print other lines among them."""
    objects = []
    for line in file.read_text(errors="replace").splitlines() if file.exists() else []:
        if line.startswith("{"):
            with suppress(ValueError):
                objects.append(json.loads(line))
    return objects


@dataclass
class Process:
    popen: "subprocess.Popen[bytes]"
    stdout: Path
    stderr: Path

    def ended(self) -> bool:
        return self.popen.poll() is not None

    def output(self) -> str:
        return "".join(file.read_text(errors="replace") for file in (self.stdout, self.stderr))

    def last_words(self) -> str:
        return f"status {self.popen.poll()}: {self.output().strip()[-400:]}"


@dataclass(eq=False)
class Host:
    scratch: Path
    deadline: float
    # The most seconds that one trial, or one row of the op table, may take.
    limit: float
    # The folder of the emulator's libraries, if they stand in for NVIDIA's.
    emulator: Path | None = None
    names: Iterator[int] = field(default_factory=itertools.count)

    def new_path(self, name: str) -> Path:
        return self.scratch / f"{next(self.names):03}-{name}"

    def environment(self) -> dict[str, str]:
        """For our programs. NVIDIA's libraries are the user's, or else those in pip's wheels."""
        wheels = [path for root in sys.path for path in sorted(Path(root).glob("nvidia/*/lib"))]
        folders = [self.emulator, BUNDLE / "lib", os.environ.get("LD_LIBRARY_PATH"), *wheels]
        return {
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder),
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
        }

    @contextmanager
    def start(
        self, command: Sequence[str | Path], variables: Mapping[str, str]
    ) -> Iterator[Process]:
        """On leaving, ends the command and all that it started."""
        if time.monotonic() >= self.deadline:
            raise OutOfTime("no time was left")
        stdout = self.new_path(f"{Path(command[0]).name}.out")
        stderr = stdout.with_suffix(".err")
        with stdout.open("w") as out, stderr.open("w") as err:
            popen = subprocess.Popen(
                command,
                bufsize=0,
                cwd=self.scratch,
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        with popen:
            try:
                yield Process(popen, stdout, stderr)
            finally:
                if popen.poll() is None:
                    os.killpg(popen.pid, signal.SIGKILL)

    def wait(self, done: Callable[[], bool], seconds: float | None = None) -> None:
        seconds = seconds or self.limit
        end = time.monotonic() + seconds
        while not done():
            if time.monotonic() > end:
                raise CheckFailed(f"it had not ended after {seconds:.0f} s")
            if time.monotonic() > self.deadline:
                raise OutOfTime("the time ran out")
            time.sleep(0.02)

    def shakedown(self, *arguments: str | Path, **variables: str) -> Process:
        with self.start([SHAKEDOWN, *arguments], self.environment() | variables) as process:
            self.wait(process.ended)
        return process

    def pack(self, flags: Sequence[str]) -> Path:
        trial = self.new_path("trial")
        process = self.shakedown("pack", f"--out={trial}", *flags)
        if process.popen.returncode != 0:
            raise CheckFailed(f"pack ended with {process.last_words()}")
        return trial

    def replay(self, trial: Path, flags: Sequence[str], **variables: str) -> Any:
        out = self.new_path("run")
        return result_in(out, self.shakedown("replay", trial, f"--out={out}", *flags, **variables))


def result_in(folder: Path, process: Process) -> Any:
    """A trial's result. It is read from its file, since libraries log to standard output."""
    file = folder / "result.json"
    if not file.exists():
        raise CheckFailed(f"the trial left no result, and ended with {process.last_words()}")
    result = json.loads(file.read_text())
    if result["ErrorType"]:
        raise CheckFailed(f"{result['ErrorType']}: {result['error_message']}")
    return result
