"""Times steps on the GPU beside PyTorch, in turns."""

import importlib.util
import json
import statistics
import subprocess
import sys
import threading
from dataclasses import asdict

from benchmarks.workloads import Workload
from bundle.host import BUNDLE, CheckFailed, CheckSkipped, Host

TURNS = 3


def compare(host: Host, workload: Workload, compiled: bool, device: str) -> str:
    if importlib.util.find_spec("torch") is None:
        raise CheckSkipped(f"{sys.executable} has no PyTorch")
    steps = workload.warm_steps + workload.timed_steps
    flags = [f"--profile_start_step={workload.warm_steps}", f"--profile_end_step={steps}"]
    host.shakedown("pack", "--out=timed", "--overwrite", *workload.sizes.flags())
    command = [sys.executable, "-B", "-m", "benchmarks.pytorch_peer", "--threads=4"]
    command += [json.dumps(asdict(workload.sizes)), f"--device={device}"]
    command += ["--compile"] if compiled else []

    ours, theirs = [], []
    with subprocess.Popen(
        command, cwd=BUNDLE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdin is not None and peer.stdout is not None
        alarm = threading.Timer(host.seconds_left(), peer.kill)
        alarm.start()
        try:
            for _ in range(TURNS):
                print(steps, file=peer.stdin, flush=True)
                if not (line := peer.stdout.readline()):
                    raise CheckFailed("PyTorch failed, or ran out of time")
                timed = json.loads(line)["step_seconds"][workload.warm_steps :]
                theirs.append(statistics.median(timed))
                result = host.shakedown("replay", "timed", f"--device={device}", *flags)
                ours.append(statistics.median(result["step_seconds"]))
        finally:
            alarm.cancel()
            peer.kill()
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    return (
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}): "
        f"{1e3 * statistics.median(ours):.4g} ms against {1e3 * statistics.median(theirs):.4g}"
    )
