"""Finds Shakedown's programs."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


class ShakedownError(RuntimeError):
    """Shakedown refused the work. The message starts with the error's class."""


def find_program(name: str, binaries: str | os.PathLike[str] | None) -> Path:
    """Looks in `binaries`; without it, on the PATH, in the wheel and in this tree's build."""
    packages = Path(__file__).resolve().parent.parent
    own = [packages / "shakedown" / "bin", packages.parent / "build" / "bin"]
    places = [None, *own] if binaries is None else [Path(binaries).absolute()]
    for place in places:
        if found := shutil.which(name if place is None else place / name):
            return Path(found).absolute()
    where = "on the PATH" if binaries is None else f"in {os.fspath(binaries)}"
    raise FileNotFoundError(f"there is no {name} {where}; pass Shakedown's build/bin as `binaries`")
