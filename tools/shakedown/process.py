"""Runs one command to its end, relays its progress, and returns the JSON that it printed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from typing import Any

from .errors import FatalError, UsageError, error_in
from .programs import environment, find_program
from .progress import Progress

WRONG_USAGE = 2

# Has the kernel send the command SIGTERM if Python dies, and then becomes the command. Popen's
# preexec_fn could do the same, but is unsafe in a process that has threads, as PyTorch's does.
# SIGPIPE stays ignored, so an orphaned `train` still saves its checkpoint.
START = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


def relay(process: "subprocess.Popen[str]", progress: Progress, last_lines: deque[str]) -> None:
    assert process.stderr is not None
    for line in process.stderr:
        last_lines.append(line)
        progress.show(line.rstrip("\n"))
    process.wait()


def supervise(process: "subprocess.Popen[str]", progress: Progress) -> str:
    """Returns the end of the command's standard error. The command never outlives this call."""
    last_lines: deque[str] = deque(maxlen=5)
    try:
        relay(process, progress, last_lines)
    except BaseException:
        # On SIGINT a search keeps its results, and `train` saves a checkpoint.
        process.send_signal(signal.SIGINT)
        try:
            progress.show("Stopping. Interrupt again to stop at once.")
            relay(process, progress, last_lines)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGQUIT)
        finally:
            process.communicate()
        raise
    return "".join(last_lines).strip()


def run(command: str, arguments: Sequence[str], progress: Progress) -> tuple[int, dict[str, Any]]:
    """Returns the exit status and the answer. Raises if the answer is an error."""
    start = [sys.executable, "-I", "-S", "-c", START, str(os.getpid())]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            [*start, find_program("shakedown"), command, *arguments, "--json"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=environment(),
            # A terminal and a notebook interrupt a whole process group, and the command must get
            # the signal only once.
            start_new_session=True,
        ) as process:
            last_words = supervise(process, progress)
        output.seek(0)
        try:
            document: dict[str, Any] = json.load(output)
        except ValueError:
            status = process.returncode
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise FatalError(
                f"shakedown {command} gave no answer ({ending}): {last_words}"
            ) from None
    if process.returncode == WRONG_USAGE:
        raise UsageError(document["error_message"], document)
    if document.get("ErrorType"):
        raise error_in(document)
    return process.returncode, document
