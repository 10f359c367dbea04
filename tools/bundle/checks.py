"""Whether the CUDA device computes the right thing. Each check returns a line about what it saw."""

import math
import shutil
import subprocess

from bundle.host import BUNDLE, CheckFailed, CheckSkipped, Host

MLP = "--model=mlp --layers=3 --dimension=40 --batch_size=8"
GPT2 = (
    "--model=gpt2 --layers=2 --dimension=32 --heads=2 --seq_len=24 --vocab_size=101 --batch_size=4"
    " --dropout=0.1 --clip_norm=1 --lr_warmup_steps=3"
)
STEPS = ["--profile_start_step=1", "--profile_end_step=8"]


def kernels(host: Host, device: str, ops: list[str]) -> str:
    flags = [f"--op={op}" for op in ops]
    (test,) = host.shakedown("doctor", f"--device={device}", *flags, limit=150)["tests"]
    for failure in test["failures"]:
        print(f"{failure['row']}\n    {failure['how']}: {failure['message']}", flush=True)
    if test["failures"]:
        raise CheckFailed(f"{len(test['failures'])} of {test['checks']} checks, listed above")
    return f"{test['checks']} checks"


def trial(host: Host, model: str, strategy: str, flags: list[str], tolerance: float = 1e-4) -> str:
    """Compares the losses and step 0's gradient norms with the CPU's serial fp32 run."""
    results = []
    for plan, how in (("dp=1", ["--device=cpu"]), (strategy, flags)):
        host.shakedown("pack", "--out=trial", "--overwrite", f"--strategy={plan}", *model.split())
        results.append(host.shakedown("replay", "trial", "--digest", *STEPS, *how))
    right, ours = results
    norms = right["gradient_norms"]
    floor = 1e-4 * math.hypot(*norms.values())
    errors = [abs(a - b) / abs(b) for a, b in zip(ours["losses"], right["losses"], strict=True)]
    errors += [abs(ours["gradient_norms"][name] - g) / (g + floor) for name, g in norms.items()]
    if not all(error <= tolerance for error in errors):
        raise CheckFailed(f"off by {max(errors):.1e}; losses {ours['losses']}")
    return f"within {max(errors):.1e} of the CPU"


def sanitizer(host: Host, tool: str, ops: list[str]) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if program is None:
        raise CheckSkipped("compute-sanitizer is not installed")

    def run(*tested: str) -> subprocess.CompletedProcess[str]:
        # The libraries' kernels are left out: they are slow under it, and not ours to mend.
        options = [f"--tool={tool}", "--error-exitcode=9", "--kernel-name=kns=shakedown"]
        doctor = ["doctor", "--device=cuda", *(f"--op={op}" for op in tested)]
        return host.run(program, *options, BUNDLE / "bin/shakedown", *doctor, limit=60)

    # Some sandboxes do not let it attach to the GPU.
    probe = run("logical_not")
    if probe.returncode != 0 and "not supported" in probe.stdout.lower():
        raise CheckSkipped("compute-sanitizer does not support this device here")
    ended = run(*ops) if probe.returncode == 0 else probe
    if ended.returncode != 0:
        print(ended.stdout[-4000:], flush=True)
        raise CheckFailed("its report is above")
    return ended.stdout.strip().splitlines()[-1].strip("= ")
