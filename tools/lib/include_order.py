"""Checks the includes under a source tree against the layout: include_order.py ROOT"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder includes from itself and from lower levels.
LEVELS = {"graph": 0, "runtime": 1, "comm": 2, "dataloader": 2, "ops": 3, "tuner": 4, "tools": 5}
# They are slow to compile, and users of the installed headers would need them too.
KEPT_OUT_OF_HEADERS = re.compile(r"google/|.*\.pb\.h|nlohmann/|boost/|oneapi/|dnnl|cudnn")
INCLUDE = re.compile(r'#\s*include [<"](.*?)[>"]')


def faults_of(folder: str, file: Path) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        header = include[1]
        other = header.split("/")[0]
        if other == "tests" or (other != folder and LEVELS.get(other, -1) >= LEVELS[folder]):
            yield f"{file}:{number}: {folder}/ may not include from {other}/"
        if file.suffix in (".h", ".cuh") and KEPT_OUT_OF_HEADERS.match(header):
            yield f"{file}:{number}: only a source file may include {header}"


def main() -> int:
    faults = [
        fault
        for folder in LEVELS
        for file in sorted(Path(sys.argv[1], folder).rglob("*"))
        if file.suffix in (".cc", ".h", ".cu", ".cuh")
        for fault in faults_of(folder, file)
    ]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
