"""Runs clang-tidy on each compiled unit whose text, headers or settings it has not yet passed."""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = [
    "clang-tidy-22",
    "--quiet",
    # The compile commands are GCC's.
    "--extra-arg=-Wno-unknown-warning-option",
    # libstdc++ 12 calls its own deprecated functions.
    "--extra-arg=-Wno-deprecated-declarations",
    # Highway kernels are the same text for every instruction set, so one is enough to check.
    "--extra-arg=-DHWY_COMPILE_ONLY_STATIC",
]


@dataclass(frozen=True)
class Unit:
    """One source, or those that the unity build compiles together."""

    sources: list[Path]
    flags: list[str]
    # Exists once it has passed.
    stamp: Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """The files that the compiler read for each object file, from Ninja's records."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        head, *paths = record.splitlines()
        inputs[head.split(": #deps")[0]] = [build / path.strip() for path in paths]
    return inputs


def without_precompiled_header(flags: list[str]) -> list[str]:
    """Clang cannot read GCC's, and without it a missing include is found."""
    for index, flag in enumerate(flags):
        if flag.endswith("/cmake_pch.hxx"):
            return flags[: index - 1] + flags[index + 1 :]
    return flags


def find_units(build: Path, cache: Path) -> list[Unit]:
    inputs = inputs_by_object(build)
    version = output_of(TIDY[0], "--version").splitlines()[0]
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        sources = [path]
        if path.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', path.read_text())]
        # Kernels are checked as the emulator compiles them.
        if sources[0].is_relative_to(build) or " -x cu " in entry["command"]:
            continue
        words = shlex.split(entry["command"])
        read = inputs[words[words.index("-o") + 1]]
        settings = [
            file for folder in sources[0].parents if (file := folder / ".clang-tidy").exists()
        ]
        # Paths are left out of the key, so that another checkout can use the cache.
        facts = [version, *TIDY, entry["command"].replace(str(ROOT), "")]
        facts += sorted(file_hash(file) for file in settings + read)
        stamp = cache / hashlib.sha256("\n".join(facts).encode()).hexdigest()
        units.append(Unit(sources, without_precompiled_header(words[1 : words.index("-o")]), stamp))
    return sorted(units, key=lambda unit: len(unit.sources), reverse=True)


def check(unit: Unit, build: Path) -> bool:
    # Some checks look only at the main file, so the sources are pasted together, not included.
    texts = [source.read_text() for source in unit.sources]
    origins = [
        f"{source}:{number + 1}:"
        for source, text in zip(unit.sources, texts, strict=True)
        for number in range(text.count("\n"))
    ]
    config = "--config=" + output_of(TIDY[0], "--dump-config", unit.sources[0], "--")
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.write("".join(texts))
        joined.flush()
        file = joined.name if len(texts) > 1 else str(unit.sources[0])
        # Only GCC's folder of headers has omp.h.
        gcc_headers = output_of("g++", "-print-file-name=include").strip()
        command = [*TIDY, config, file, "--", *unit.flags, "-idirafter", gcc_headers]
        run = subprocess.run(command, capture_output=True, text=True, cwd=build)
    if run.returncode == 0:
        unit.stamp.touch()
        return True
    place = re.escape(file) + r":(\d+):"
    print(re.sub(place, lambda at: origins[int(at[1]) - 1], run.stdout or run.stderr), flush=True)
    return False


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    units = [unit for unit in find_units(build, cache) if not unit.stamp.exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda unit: check(unit, build), units))) else 1


if __name__ == "__main__":
    sys.exit(main())
