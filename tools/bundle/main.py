"""Checks and times Shakedown on this host's GPU, and prints each row of a table as it ends."""

import argparse
import json
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bundle.checks import Check, all_checks
from bundle.host import CheckFailed, CheckSkipped, Host, OutOfTime, show


def parse_options() -> tuple[argparse.Namespace, list[Check]]:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", help="run the checks with this in their name")
    add("--op", action="append", default=[], help="test just this op's kernels")
    add("--seconds", type=float, help="end within so long (default 570; emulated, 7200)")
    add("--limit", type=float, help="seconds for one trial or op (default 90; emulated, 900)")
    add("--keep", type=Path, metavar="DIR", help="keep the trials and logs in a new folder here")
    add("--emulator", type=Path, metavar="DIR", help="run small models on the emulator's libraries")
    options = parser.parse_args()
    if options.emulator and not (options.emulator / "libhost_kernels.so").exists():
        parser.error(f"--emulator: {options.emulator} does not hold the emulator's libraries")
    checks = all_checks(options.op, small=options.emulator is not None)
    for part in options.only or []:
        if not any(part in check.name for check in checks):
            parser.error(f"--only: no check has '{part}' in its name")
    return options, [c for c in checks if any(part in c.name for part in options.only or [""])]


def describe_machine(host: Host) -> Any:
    process = host.shakedown("doctor", "--device=cpu", "--op=assign", "--json")
    text = "\n" + process.stdout.read_text(errors="replace")
    start = text.find("\n{\n")
    machine = json.JSONDecoder().raw_decode(text, start + 1)[0] if start >= 0 else {}
    if "gpus" not in machine:
        raise CheckFailed(f"doctor ended with {process.last_words()}")
    return machine


def outcome(check: Check, host: Host, gpus: int) -> tuple[str, str]:
    try:
        if gpus < check.gpus:
            raise CheckSkipped(f"it needs {check.gpus} GPU(s)")
        return "passed", check.run(host)
    except CheckSkipped as reason:
        return "skipped", str(reason)
    except OutOfTime as reason:
        return "UNFINISHED", f"{reason}; raise --seconds, or run it with --only"
    except CheckFailed as reason:
        return "FAILED", str(reason)
    except Exception as error:
        # A surprise in one check must not cost the others.
        show(traceback.format_exc())
        return "FAILED", repr(error)


def run_checks(host: Host, checks: list[Check]) -> int:
    try:
        machine = describe_machine(host)
    except (CheckFailed, OutOfTime, OSError) as reason:
        sys.exit(f"The bundle does not run here: {reason}")
    counts: Counter[str] = Counter()

    def print_row(name: str, status: str, seconds: str, detail: str) -> None:
        counts[status] += 1
        cell = " ".join(detail.split()).replace("|", "\\|")
        print(f"| {name} | {status} | {seconds} | {cell} |", flush=True)

    versions = [f"{name} {version}" for name, version in machine["libraries"].items()]
    print(f"{', '.join([machine['build'], *versions])}\n")
    print("| Check | Outcome | Seconds | Detail |\n|---|---|---|---|")
    gpus = machine["gpus"]
    if gpus:
        print_row("emulated GPU" if host.emulator else "GPU", "passed", "", "; ".join(gpus))
    else:
        print_row("GPU", "FAILED", "", machine["no_gpu_reason"])
    for check in checks:
        start = time.monotonic()
        status, detail = outcome(check, host, len(gpus))
        print_row(check.name, status, f"{time.monotonic() - start:.0f}", detail)
    print(f"\n{', '.join(f'{count} {status}' for status, count in counts.items())}")
    return 1 if counts["FAILED"] or counts["UNFINISHED"] else 0


def main() -> int:
    options, checks = parse_options()
    # Unwinding ends the programs that were started.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    emulator = options.emulator and options.emulator.resolve()
    seconds = options.seconds or (7200 if emulator else 570)
    limit = options.limit or (900 if emulator else 90)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext(tempfile.mkdtemp(prefix="gpu_check-", dir=options.keep))
        if options.keep
        else tempfile.TemporaryDirectory(prefix="gpu_check-")
    ) as scratch:
        host = Host(Path(scratch).resolve(), time.monotonic() + seconds, limit, emulator)
        return run_checks(host, checks)


if __name__ == "__main__":
    sys.exit(main())
