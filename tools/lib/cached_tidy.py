"""Runs clang-tidy on each source file whose text, headers or settings it has not yet passed.

Most of its time goes on the headers, so files that compile alike are joined and checked as one.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
MOST_JOINED = 16
# What an unindented line declares.
DECLARATION = re.compile(
    r"^(?:(?:struct|class|enum class|enum) (\w+)|(?!using |namespace )\w[^\n(={]* \**(\w+) ?[(={\[]"
    r"|using (\w+ = .*))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    settings: tuple[Path, ...]
    headers: tuple[Path, ...]
    # Exists once it has passed.
    stamp: Path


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


def find_sources(build: Path, cache: Path) -> list[Source]:
    inputs = inputs_by_object(build)
    version = output_of("clang-tidy", "--version").splitlines()[0]
    sources = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        # clang-tidy 14 cannot read CUDA 13, so kernels are checked as the emulator compiles them.
        if path.is_relative_to(build) or " -x cu " in entry["command"]:
            continue
        words = shlex.split(entry["command"])
        read = inputs[words[words.index("-o") + 1]]
        settings = [file for folder in path.parents if (file := folder / ".clang-tidy").exists()]
        # Paths are left out of the key, so that another checkout can use the cache.
        facts = [version, *TIDY, entry["command"].replace(str(ROOT), "")]
        facts += sorted(file_hash(file) for file in settings + read)
        stamp = cache / hashlib.sha256("\n".join(facts).encode()).hexdigest()
        headers = tuple(file for file in read if file.is_relative_to(ROOT))
        flags = tuple(words[1 : words.index("-o")])
        sources.append(Source(path, flags, tuple(settings), headers, stamp))
    return sources


@functools.cache
def declared_in(path: Path, private: bool) -> dict[str, str]:
    """Each name with its meaning, which only two equal aliases share."""
    text = path.read_text()
    if private:
        text = "".join(re.findall(r"^namespace \{$.*?^\}  // namespace$", text, re.M | re.S))
    found = ("".join(groups) for groups in DECLARATION.findall(text))
    return {line.split()[0]: line if " " in line else str(path) for line in found}


def clashes(one: Source, other: Source) -> bool:
    own = declared_in(one.path, True)
    unseen = set(other.headers) - set(one.headers)
    return any(
        own.get(name, meaning) != meaning
        for file in unseen
        for name, meaning in declared_in(file, False).items()
    )


def join(sources: list[Source]) -> list[list[Source]]:
    alike: dict[object, list[list[Source]]] = defaultdict(list)
    for source in sources:
        # These include themselves, or must start a unit.
        alone = re.search(r"HWY_|^int main\(", source.path.read_text(), re.M) and source.path
        units = alike[source.flags, source.settings, alone]
        for unit in units:
            if len(unit) < MOST_JOINED and not any(
                clashes(source, other) or clashes(other, source) for other in unit
            ):
                unit.append(source)
                break
        else:
            units.append([source])
    return sorted((unit for units in alike.values() for unit in units), key=len, reverse=True)


def check(unit: list[Source], build: Path) -> bool:
    first = unit[0]
    texts = [source.path.read_text() for source in unit]
    origins = [
        (source, number + 1)
        for source, text in zip(unit, texts, strict=True)
        for number in range(text.count("\n"))
    ]
    config = "--config=" + output_of("clang-tidy", "--dump-config", first.path, "--")
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.write("".join(texts))
        joined.flush()
        file = joined.name if len(unit) > 1 else str(first.path)
        command = [*TIDY, config, file, "--", *first.flags]
        run = subprocess.run(command, capture_output=True, text=True, cwd=build)
    if run.returncode == 0:
        for source in unit:
            source.stamp.touch()
        return True
    if len(unit) > 1 and "[clang-diagnostic-" in run.stdout:
        # They do not compile as one after all.
        return all([check(unit[::2], build), check(unit[1::2], build)])

    def origin_of(place: re.Match[str]) -> str:
        source, line = origins[int(place[1]) - 1]
        return f"{source.path}:{line}:"

    print(re.sub(re.escape(file) + r":(\d+):", origin_of, run.stdout or run.stderr), flush=True)
    return False


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    units = join([source for source in find_sources(build, cache) if not source.stamp.exists()])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda unit: check(unit, build), units))) else 1


if __name__ == "__main__":
    sys.exit(main())
