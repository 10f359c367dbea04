"""Shows a command's standard error in a terminal, in a notebook or as plain lines."""

import html
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# What the programs print in a pipe, as in "[3/10, about 5 s left] dp=2: ok".
PROGRESS_LINE = re.compile(r"\[((\d+)/(\d+)[^]]*)\] (.*)")
# An exception says the same.
FAILURE_LINE = re.compile(r"shakedown: \w+Error: |See `shakedown ")
# Under Python, a second interrupt takes the place of Ctrl-\.
QUIT_ADVICE = re.compile(r"; Ctrl-\\ .*")


class Progress:
    """Prints each line to sys.stderr."""

    def show(self, line: str) -> None:
        if step := PROGRESS_LINE.fullmatch(line):
            self.advance(int(step[2]) / max(int(step[3]), 1), step[1], step[4])
        elif not FAILURE_LINE.match(line):
            self.say(QUIT_ADVICE.sub("", line))

    def say(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def advance(self, share: float, counts: str, status: str) -> None:
        self.say(f"[{counts}] {status}")

    def clear(self) -> None:
        """Removes the progress bar."""


class NoProgress(Progress):
    def say(self, line: str) -> None:
        pass


class TerminalProgress(Progress):
    WIDTH = 20

    def say(self, line: str) -> None:
        self.clear()
        super().say(line)

    def advance(self, share: float, counts: str, status: str) -> None:
        line = f"[{'#' * int(self.WIDTH * share):<{self.WIDTH}}] {counts}; {status}"
        self.draw(line[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        self.draw("")

    def draw(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


class NotebookProgress(Progress):
    """Keeps the lines and the bar in one output of the cell, which it updates in place."""

    def __init__(self) -> None:
        from IPython.display import display

        self.lines: list[str] = []
        self.output: Any = display({"text/plain": ""}, raw=True, display_id=True)

    def say(self, line: str) -> None:
        self.lines.append(line)
        self.clear()

    def advance(self, share: float, counts: str, status: str) -> None:
        self.draw(f'<progress value="{share:.3f}"></progress> ', f"{counts}; {status}")

    def clear(self) -> None:
        self.draw("", "")

    def draw(self, bar: str, status: str) -> None:
        text = "".join(f"{line}\n" for line in self.lines)
        page = f"<pre>{html.escape(text)}{bar}{html.escape(status)}</pre>"
        self.output.update({"text/plain": text + status, "text/html": page}, raw=True)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def show_progress(quiet: bool) -> Iterator[Progress]:
    progress: Progress
    if quiet:
        progress = NoProgress()
    elif in_notebook():
        progress = NotebookProgress()
    elif sys.stderr.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb":
        progress = TerminalProgress()
    else:
        progress = Progress()
    try:
        yield progress
    finally:
        progress.clear()
