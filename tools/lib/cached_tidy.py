"""Runs clang-tidy on each source file whose text, headers or settings it has not yet passed."""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = [
    "clang-tidy",
    "--quiet",
    # The compile commands are GCC's.
    "--extra-arg=-Wno-unknown-warning-option",
    # Highway kernels are the same text for every instruction set, so one is enough to check.
    "--extra-arg=-DHWY_COMPILE_ONLY_STATIC",
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """The files that the compiler read for each object file, from Ninja's records."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        head, *paths = record.splitlines()
        inputs[head.split(": #deps")[0]] = [build / path.strip() for path in paths]
    return inputs


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_object(build)
    version = output_of("clang-tidy", "--version").splitlines()[0]

    def check(entry: dict[str, str]) -> bool:
        source = Path(entry["file"])
        # clang-tidy 14 cannot read CUDA 13, so kernels are checked as the emulator compiles them.
        if source.is_relative_to(build) or " -x cu " in entry["command"]:
            return True
        object_file = entry["command"].split(" -o ")[1].split()[0]
        settings = [path for folder in source.parents if (path := folder / ".clang-tidy").exists()]
        # Paths are left out of the key, so that another checkout can use the cache.
        facts = [version, *TIDY, entry["command"].replace(str(ROOT), "")]
        facts += sorted(file_hash(path) for path in settings + inputs[object_file])
        passed = cache / hashlib.sha256("\n".join(facts).encode()).hexdigest()
        if passed.exists():
            return True
        run = subprocess.run([*TIDY, "-p", build, source], capture_output=True, text=True)
        if run.returncode != 0:
            print(run.stdout or run.stderr, flush=True)
            return False
        passed.touch()
        return True

    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, entries))) else 1


if __name__ == "__main__":
    sys.exit(main())
