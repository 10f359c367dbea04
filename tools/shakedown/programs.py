"""Finds the programs that the package carries, and starts them as its two commands."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .errors import NotFoundError

PACKAGE = Path(__file__).resolve().parent
# Where NVIDIA's wheels put their libraries, below site-packages.
NVIDIA_FOLDERS = ("nvidia/cu13/lib", "nvidia/cudnn/lib", "nvidia/nccl/lib")


def find_program(name: str) -> Path:
    """Looks in the installed package, and then in the build of a source tree."""
    for folder in (PACKAGE / "bin", PACKAGE.parent.parent / "build/bin"):
        if (folder / name).exists():
            return folder / name
    raise NotFoundError(
        f"{PACKAGE} has no bin/{name}; install the package with pip, or in a source tree build "
        "the programs with tools/run"
    )


def environment() -> dict[str, str]:
    """The programs' environment.

    The CUDA module finds NVIDIA's wheels by itself when they are installed beside the package.
    This adds those in other folders of sys.path, such as a system's site-packages.
    """
    roots = [Path(root).resolve() for root in sys.path if os.path.isabs(root)]
    folders = []
    for name in NVIDIA_FOLDERS:
        if not (PACKAGE.parent / name).is_dir():
            folders += [str(root / name) for root in roots if os.path.isdir(root / name)][:1]
    if not folders:
        return dict(os.environ)
    search_path = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(search_path)}


def replace_process(name: str) -> NoReturn:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(find_program(name))
    os.execve(program, [program, *sys.argv[1:]], environment())


def main() -> NoReturn:
    replace_process("shakedown")


def trial_main() -> NoReturn:
    replace_process("shakedown-trial")
