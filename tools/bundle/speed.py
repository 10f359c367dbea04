"""Times steps on the GPU: beside PyTorch, in turns, and op by op."""

import importlib.util
import json
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload
from bundle.agreement import require_vendor_kernels
from bundle.host import (
    BUNDLE,
    CheckFailed,
    CheckSkipped,
    Host,
    OutOfTime,
    Process,
    json_lines,
    show,
)

TURNS = 3
# PyTorch's first turn compiles the model.
COMPILE_SECONDS = 180


def replay(host: Host, trial: Path, workload: Workload, device: str, *flags: str) -> Any:
    steps = workload.warm_steps + workload.timed_steps
    window = [f"--profile_start_step={workload.warm_steps}", f"--profile_end_step={steps}"]
    result = host.replay(trial, [f"--device={device}", *window, *flags])
    require_vendor_kernels(result)
    return result


def pytorch_turn(host: Host, peer: Process, workload: Workload) -> float:
    def answers() -> list[Any]:
        return [each for each in json_lines(peer.stdout) if "step_seconds" in each]

    earlier = len(answers())
    assert peer.popen.stdin is not None
    with suppress(BrokenPipeError):
        peer.popen.stdin.write(b"%d\n" % (workload.warm_steps + workload.timed_steps))
    host.wait(lambda: peer.ended() or len(answers()) > earlier, max(COMPILE_SECONDS, host.limit))
    if peer.ended():
        raise CheckFailed(f"it ended with {peer.last_words()}")
    return float(statistics.median(answers()[-1]["step_seconds"][workload.warm_steps :]))


def compare(host: Host, workload: Workload, compiled: bool, device: str) -> str:
    """Our first turn comes before PyTorch starts, so a failure there does not lose our time."""
    if host.emulator:
        raise CheckSkipped("the emulator says nothing about speed")
    trial = host.pack(workload.pack_flags())

    def our_turn() -> float:
        return float(statistics.median(replay(host, trial, workload, device)["step_seconds"]))

    ours, theirs = [our_turn()], []
    alone = f"ours took {1e3 * ours[0]:.4g} ms"
    if importlib.util.find_spec("torch") is None:
        raise CheckSkipped(f"{sys.executable} has no PyTorch; {alone}")
    command = [sys.executable, "-B", "-m", "benchmarks.pytorch_peer", "--threads=4"]
    command += [json.dumps(asdict(workload.sizes)), f"--device={device}", *workload.peer_flags()]
    command += ["--compile"] if compiled else []
    modules = os.pathsep.join(filter(None, [str(BUNDLE), os.environ.get("PYTHONPATH")]))
    with host.start(command, {"PYTHONPATH": modules}) as peer:
        for turn in range(TURNS):
            if turn > 0:
                ours.append(our_turn())
            try:
                theirs.append(pytorch_turn(host, peer, workload))
            except (CheckFailed, OutOfTime) as reason:
                raise type(reason)(f"{alone}, but in PyTorch's turn {reason}") from None
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    return (
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}): "
        f"{1e3 * statistics.median(ours):.4g} ms against {1e3 * statistics.median(theirs):.4g}"
    )


def show_times(events: list[Any], steps: int, name_of: Callable[[Any], str], lines: int) -> None:
    groups = defaultdict(list)
    for event in events:
        groups[name_of(event)].append(event)
    micros = {name: sum(event["dur"] for event in group) for name, group in groups.items()}
    show(f"{'ms/step':>9} {'share':>6} {'calls':>6} {'TFLOP/s':>8} {'GB/s':>6}  op")
    for name in sorted(micros, key=lambda name: -micros[name])[:lines]:
        flops, size = (
            sum(each["args"][key] for each in groups[name]) for key in ("flops", "bytes")
        )
        show(
            f"{micros[name] / steps / 1e3:9.3f} {micros[name] / sum(micros.values()):6.1%} "
            f"{len(groups[name]) // steps:6} {flops / micros[name] / 1e6:8.1f} "
            f"{size / micros[name] / 1e3:6.0f}  {name}"
        )


def time_by_op(host: Host, workload: Workload) -> str:
    """A traced step waits for each op and merges none, so its ops add up to more than a graph."""
    trial, trace = host.pack(workload.pack_flags()), host.new_path("trace.json")
    graph = statistics.median(replay(host, trial, workload, "cuda")["step_seconds"])
    replay(host, trial, workload, "cuda", f"--trace={trace}")
    events = json.loads(trace.read_text())["traceEvents"]
    steps = workload.timed_steps

    def with_shape(event: Any) -> str:
        return f"{event['name']} -> {' '.join(event['args']['writes'].values())[:60]}"

    show_times(events, steps, lambda event: event["name"], 20)
    show_times(events, steps, with_shape, 10)
    return (
        f"{len(events) // steps} ops take {sum(each['dur'] for each in events) / steps / 1e3:.4g} "
        f"ms one at a time, as listed above, and {1e3 * graph:.4g} ms as a graph"
    )
