"""Checks in the PTX inside the CUDA module that bandwidth-bound kernels move 128 bits at a time."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# By the name of the kernel's struct. Every instance must have them, but one that reads partial
# results, which are few.
WIDE = re.compile(r"(ld|st)\.global(\.\w+)*?\.(v4\.[bfsu]32|v2\.[bfsu]64)")
READ_AND_WRITE = set()
READ_ONLY = set()


def main():
    text = "".join(Path(path).read_text() for path in sys.argv[1:])
    bodies = re.split(r"\.entry (\w+)\(", text)[1:]
    names = subprocess.run(
        ["c++filt"], input="\n".join(bodies[::2]), capture_output=True, text=True, check=True
    ).stdout.splitlines()
    found = defaultdict(list)
    for name, body in zip(names, bodies[1::2], strict=True):
        struct = re.search(r"Run<(?:\w+::|\(anonymous namespace\)::)*(\w+)", name)[1]
        found[struct].append((name, {match[0] for match in WIDE.findall(body)}))
    for struct, items in found.items():
        print(struct, [sorted(kinds) for _, kinds in items])


main()
