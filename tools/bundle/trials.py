"""Runs whole trials on the GPU, on the path that is timed, and compares them with the CPU's."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from bundle import agreement
from bundle.host import BUNDLE, CheckFailed, Host, result_in
from reference.sizes import Sizes

# The first steps overflow under it, in either size of model.
HUGE_LOSS_SCALE = 2**22


@dataclass(frozen=True)
class Trial:
    sizes: Sizes
    precision: str
    strategy: str = "dp=1"
    # More flags for `pack`, and for the run.
    recipe: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    steps: int = 4
    device: str = "cuda"
    # Whether two ranks take turns on GPU 0.
    shares_gpu: bool = False
    # The libraries that are not meant to run all of its ops.
    falls_back_from: tuple[str, ...] = ()

    def pack(self, host: Host) -> Path:
        # On one batch the loss falls fast, so that a wrong update shows in it.
        flags = [*self.sizes.flags(), f"--samples={self.sizes.batch_size}", *self.recipe]
        return host.pack([*flags, f"--strategy={self.strategy},precision={self.precision}"])

    def run(self, host: Host, **variables: str) -> Any:
        flags = [f"--device={self.device}", "--digest", *self.switches]
        flags += ["--profile_start_step=1", f"--profile_end_step={self.steps}"]
        if self.shares_gpu:
            return run_on_one_gpu(host, self.pack(host), flags)
        return host.replay(self.pack(host), flags, **variables)


def run_on_one_gpu(host: Host, trial: Path, flags: list[str]) -> Any:
    """NCCL refuses two ranks on one GPU of one host. Under different host ids it takes them for
    two hosts, and connects them by sockets. That tests the collectives, but not their speed.
    """
    out = host.new_path("run")
    out.mkdir()
    loopback = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo"}
    with ExitStack() as stack:
        ranks = []
        for rank in range(2):
            command: list[str | Path] = [BUNDLE / "bin/shakedown-trial", f"--rank={rank}"]
            command += [f"--ctx_filename={trial}/profile_ctx.{rank}", "--device_id=0"]
            command += [f"--result_filename={out}/result.json", *flags]
            variables = host.environment() | loopback | {"NCCL_HOSTID": f"rank-{rank}"}
            ranks.append(stack.enter_context(host.start(command, variables)))
        host.wait(lambda: all(rank.ended() for rank in ranks))
    return result_in(out, ranks[0])


@cache
def on_cpu(host: Host, trial: Trial) -> Any:
    return trial.run(host)


def compare(host: Host, trial: Trial, result: Any) -> str:
    def reference(precision: str, *switches: str) -> Any:
        recipe = tuple(flag for flag in trial.recipe if "loss_scale" not in flag)
        return on_cpu(
            host, Trial(trial.sizes, precision, "dp=1", recipe, switches, trial.steps, "cpu")
        )

    agreement.require_vendor_kernels(result)
    libraries = sorted({each["library"] for each in result["fallbacks"]})
    if libraries != sorted(trial.falls_back_from):
        raise CheckFailed(f"its fallbacks are {result['fallbacks']}")
    perturb = ["--nudge_weights"] if trial.precision == "fp32" else []
    errors = agreement.compare(
        trial.precision, result, reference("fp32"), reference(trial.precision, *perturb)
    )
    return errors + f"; expected fallbacks from {' and '.join(libraries)}" * bool(libraries)


def check(host: Host, trial: Trial) -> str:
    result = trial.run(host)
    if "offload" in trial.strategy and result["device_memory"]["on_host"] == 0:
        raise CheckFailed("it kept nothing in host memory")
    return compare(host, trial, result)


def check_loss_scaling(host: Host, trial: Trial) -> str:
    """The trial must start from HUGE_LOSS_SCALE, and halve it at each step that it skips."""
    result = trial.run(host)
    skipped, scale = result["skipped_steps"], result["loss_scale"]
    if not 0 < skipped < trial.steps or scale != HUGE_LOSS_SCALE / 2**skipped:
        raise CheckFailed(f"it skipped {skipped} of {trial.steps} steps, to a scale of {scale}")
    return f"skipped {skipped} of {trial.steps} steps; {compare(host, trial, result)}"


def check_own_dropout(host: Host, trial: Trial) -> str:
    """cuDNN draws other masks than the CPU, so only the sizes of the results can be compared."""
    result = trial.run(host)
    if result["fallbacks"]:
        raise CheckFailed(f"its fallbacks are {result['fallbacks']}")
    without = replace(trial, switches=("--attention_dropout=off",)).run(host)
    if result["losses"] == without["losses"]:
        raise CheckFailed("it dropped nothing")
    expected = on_cpu(host, replace(trial, device="cpu"))["losses"]
    errors = [abs(a / b - 1) for a, b in zip(result["losses"], expected, strict=True)]
    if not all(error < 0.05 for error in errors):
        raise CheckFailed(f"its losses are {result['losses']}, and the CPU's {expected}")
    return f"losses within {max(errors):.1%} of those under the CPU's masks"


def choices_in(cache_home: Path) -> dict[Path, tuple[int, str]]:
    files = cache_home.glob("shakedown/algorithms/*")
    return {file: (file.stat().st_mtime_ns, file.read_text()) for file in files}


@cache
def with_cold_cache(host: Host, trial: Trial) -> tuple[Any, Path]:
    cache_home = host.new_path("cache")
    return trial.run(host, XDG_CACHE_HOME=str(cache_home)), cache_home


def check_cold(host: Host, trial: Trial) -> str:
    result, cache_home = with_cold_cache(host, trial)
    errors = compare(host, trial, result)
    choices = [text for _, text in choices_in(cache_home).values()]
    for problem in ("cuBLASLt", "attention gradient"):
        if not any(problem in text for text in choices):
            raise CheckFailed(f"no algorithm was chosen for {problem}")
    return f"chose {len(choices)} algorithms; {errors}"


def check_warm(host: Host, trial: Trial) -> str:
    cold, cache_home = with_cold_cache(host, trial)
    choices = choices_in(cache_home)
    warm = trial.run(host, XDG_CACHE_HOME=str(cache_home))
    compare(host, trial, warm)
    if choices_in(cache_home) != choices:
        raise CheckFailed("it chose algorithms again")
    for key in ("losses", "gradient_sketches", "update_sketches"):
        if warm[key] != cold[key]:
            raise CheckFailed(f"its {key} differ from those with a cold cache")
    seconds = [result["setup_seconds"] for result in (warm, cold)]
    return f"the same bits; set-up took {seconds[0]:.1f} s against {seconds[1]:.1f}"
