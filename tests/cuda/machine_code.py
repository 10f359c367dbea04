"""Reads the CUDA module's machine code for sm_90: machine_code.py CUOBJDUMP MODULE"""

import os
import re
import subprocess
import sys

# Every kernel must move 128 bits at a time, unless a pattern here excuses it.
NARROW = [
    # Bound by arithmetic, or the plain paths behind cuBLASLt and cuDNN.
    "^(Attend|QueryGradient|KeyAndValueGradients|TiledMatmul|Conv|DigestPieces|Expert)",
    # A few numbers, integers, or any type.
    "^(Write|EndMany|KeepRunningStatistics|Accuracy|LogicalNot|Any|CountIds|ZeroFullyMaskedRows)",
    "^(Place|Fill|Order)Buckets|^SortByExpert|^RouteTokens|<Partials<",
    # Windows and strides that whole packs do not fit.
    "^Pool|^Copy(Elements|Tiles|Parts)<unsigned",
]
READS_NOTHING = ["^Fill$", "^Draw<"]
WRITES_LITTLE = ["^Reduce(Rows|Columns)<", "^TopK<", "^FindExpected<", "^ShardedLogSumExp<"]


def output_of(*command, text=None):
    path = f"{os.path.dirname(sys.argv[1])}:{os.environ['PATH']}"
    return subprocess.check_output(command, input=text, text=True, env={"PATH": path})


def faults_of(name, code):
    if re.search(r"\b(STL|LDL)\b", code):
        yield "uses local memory"
    for what, instruction, excuses in (
        ("load", r"\bLDG?\.E\S*\.128", NARROW + READS_NOTHING),
        ("store", r"\bSTG\.E\S*\.128", NARROW + WRITES_LITTLE),
    ):
        if not re.search(instruction, code) and not re.search("|".join(excuses), name):
            yield f"has no 128-bit {what}"


def main():
    listing = output_of(sys.argv[1], "-sass", "-arch", "sm_90", sys.argv[2])
    parts = re.split(r"Function : (\w+)", listing)[1:]
    names = output_of("c++filt", text="\n".join(parts[::2])).splitlines()
    faults = []
    for full_name, code in zip(names, parts[1::2], strict=True):
        name = re.sub(r"shakedown::(cuda::)?|\(anonymous namespace\)::", "", full_name)
        name = re.match(r"void Run<(.*?) ?>\(", name)[1]
        faults += [f"{name} {fault}" for fault in faults_of(name, code)]
    print(*faults, f"{len(names)} kernels", sep="\n")
    return 1 if faults or not names else 0


sys.exit(main())
