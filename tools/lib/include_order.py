"""Checks the includes under a source tree against the layout: include_order.py ROOT"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A folder includes from itself and from earlier layers, and not from the others of its own layer.
LAYERS = [
    ["base"],
    ["graph"],
    ["runtime"],
    ["comm", "dataloader"],
    ["ops"],
    ["tuner/format"],
    ["tuner/import"],
    ["tuner/models"],
    ["tuner/parallel"],
    ["tuner/trial"],
    ["tuner/launch"],
    ["tuner/pack"],
    ["tuner/cost"],
    ["tuner/search", "tuner/train", "tuner/check", "tuner/profile", "tuner/doctor"],
    ["tools"],
]
LEVELS = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}
# They are slow to compile, and users of the installed headers would need them too.
KEPT_OUT_OF_HEADERS = re.compile(
    r"google/|.*\.pb\.h|nlohmann/|base/json\.h|spdlog/|boost/|oneapi/|dnnl|cudnn"
)
# The one file through which everything else uses each library.
WRAPPERS = {
    "nlohmann/json_fwd": "base/json_fwd.h",
    "nlohmann/": "base/json.h",
    "spdlog/": "base/log.cc",
}
INCLUDE = re.compile(r'#\s*include ([<"])(.*?)[>"]')

Includes = dict[tuple[str, ...], set[tuple[str, ...]]]


def layer_of(path: str) -> str | None:
    return next((folder for folder in LEVELS if path.startswith(folder + "/")), None)


def fault_of(file: str, header: str, is_ours: bool) -> str | None:
    for library, wrapper in WRAPPERS.items():
        if header.startswith(library):
            return None if file == wrapper else f"only {wrapper} may include {header}"
    if file.endswith((".h", ".cuh")) and KEPT_OUT_OF_HEADERS.match(header):
        return f"only a source file may include {header}"
    own, other = layer_of(file), layer_of(header)
    if own is None:
        return "this folder is in no layer"
    if is_ours and other != own and (other is None or LEVELS[other] >= LEVELS[own]):
        return f"{own}/ may not include {header}"
    return None


def add_include(includes: Includes, file: Path, header: Path) -> None:
    """Records it between the two folders at which the paths part.

    The files that lie directly in a folder count as one more subfolder, named ".".
    """
    ours, theirs = (*file.parent.parts, "."), (*header.parent.parts, ".")
    for depth, (one, other) in enumerate(zip(ours, theirs, strict=False), 1):
        if one != other:
            includes[ours[:depth]].add(theirs[:depth])
            return


def faults_of(root: Path) -> Iterator[str]:
    includes: Includes = defaultdict(set)
    shared_headers = set()
    for top in sorted({folder.split("/")[0] for folder in LEVELS}):
        for path in sorted((root / top).rglob("*")):
            if path.suffix not in (".cc", ".h", ".cu", ".cuh"):
                continue
            file = path.relative_to(root)
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if not (include := INCLUDE.match(line)):
                    continue
                is_ours = include[1] == '"'
                if fault := fault_of(str(file), include[2], is_ours):
                    yield f"{file}:{number}: {fault}"
                if is_ours:
                    add_include(includes, file, Path(include[2]))
                if is_ours and Path(include[2]).parent != file.parent:
                    shared_headers.add(root / include[2])
    for header in sorted(shared_headers):
        if header.exists() and not header.read_text().startswith("//"):
            yield f"{header}: another folder uses it, so it must open with its contract"
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as cycle:
        yield "These folders include each other: " + " <- ".join(map("/".join, cycle.args[1]))


def main() -> int:
    faults = list(faults_of(Path(sys.argv[1])))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
