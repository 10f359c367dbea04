"""The list of checks, with the path that users run first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.workloads import WORKLOADS, Workload
from bundle import op_table, speed, trials
from bundle.host import Host
from bundle.trials import Trial
from reference.sizes import Sizes


@dataclass
class Check:
    name: str
    # Returns a line about what it saw, or raises one of host.py's exceptions.
    run: Callable[[Host], str]
    gpus: int = 1


def transformer(model: str, head_width: int, small: bool) -> Sizes:
    """The vocabulary is odd, as GPT-2's is."""
    if small:
        return Sizes(model, 2, 1, 128, heads=128 // head_width, seq_len=12, vocab_size=101)
    return Sizes(model, 4, 2, 4 * head_width, heads=4, seq_len=256, vocab_size=1001)


def trial_checks(small: bool) -> list[Check]:
    checks = []

    def add(
        name: str, trial: Trial, run: Callable[[Host, Trial], str] = trials.check, gpus: int = 1
    ) -> None:
        title = f"{trial.sizes.model} {trial.precision}, {name}"
        checks.append(Check(title, lambda host: run(host, trial), gpus))

    for model in ("gpt2", "llama"):
        for width in (64, 128):
            trial = Trial(transformer(model, width, small), "bf16")
            add(f"head width {width}, cold cache", trial, trials.check_cold)
            add(f"head width {width}, warm cache", trial, trials.check_warm)

    gpt2 = Trial(transformer("gpt2", 64, small), "bf16")
    overflowing = (f"--loss_scale={trials.HUGE_LOSS_SCALE}",)
    fp16 = replace(gpt2, precision="fp16", recipe=overflowing, steps=10 if small else 16)
    add("loss scaling", fp16, trials.check_loss_scaling)
    for strategy in ("offload=optimizer", "offload=all", "recompute=full,micro_batch=1"):
        add(strategy, replace(gpt2, strategy=strategy))
    for strategy in ("dp=2", "dp=2,zero=3", "tp=2", "pp=2,micro_batch=1"):
        add(f"{strategy} over NCCL on one GPU", replace(gpt2, strategy=strategy, shares_gpu=True))
    add("dp=2 over NCCL on two GPUs", replace(gpt2, strategy="dp=2"), gpus=2)

    recipe = ("--dropout=0.1", "--clip_norm=1", "--lr_warmup_steps=3")
    add("cuDNN's dropout", replace(gpt2, recipe=recipe), trials.check_own_dropout)
    portable = ("--attention_dropout=portable",)
    dropout = replace(gpt2, recipe=recipe, switches=portable, falls_back_from=("cuDNN",))
    add("dropout, clipping and warm-up", dropout)
    add("dropout, clipping and warm-up", replace(dropout, precision="fp32"))
    add("dp=1", Trial(Sizes("mlp", 8, 3, 40), "fp32"))
    for switch in ("--no_graph", "--single_stream", "--no_fusion"):
        add(switch, replace(gpt2, switches=(switch,)))
    plain = replace(gpt2, switches=("--plain_kernels",), falls_back_from=("cuBLASLt", "cuDNN"))
    add("--plain_kernels", plain)
    add("dp=2 on the CPU", replace(gpt2, strategy="dp=2", device="cpu"), gpus=0)
    return checks


def speed_checks(small: bool) -> list[Check]:
    def gpt2_124m(vocabulary: int) -> Workload:
        sizes = Sizes("gpt2", 16, 12, 768, heads=12, seq_len=1024, vocab_size=vocabulary)
        return Workload(sizes, 3, 8, bf16=True)

    def timing(name: str, workload: Workload, compiled: bool) -> Check:
        title = f"speed of {name}, against PyTorch {'compiled' if compiled else 'eager'}"
        run = partial(speed.compare, workload=workload, compiled=compiled, device="cuda")
        return Check(title, run)

    traced = Workload(transformer("gpt2", 64, True), 1, 1, bf16=True) if small else gpt2_124m(50257)
    return [
        Check("time by op of gpt2 bf16", partial(speed.time_by_op, workload=traced)),
        *(
            timing(f"gpt2-124m bf16, vocabulary {vocabulary}", gpt2_124m(vocabulary), True)
            for vocabulary in (50257, 50304)
        ),
        timing("mlp-tiny fp32", WORKLOADS["mlp-tiny"], compiled=False),
    ]


def all_checks(ops: list[str], small: bool) -> list[Check]:
    sharing_ops = ops or op_table.SHARING_OPS
    return [
        *trial_checks(small),
        Check("op table on the GPU", partial(op_table.kernels, device="cuda", ops=ops)),
        Check("op table on the CPU", partial(op_table.kernels, device="cpu", ops=ops), gpus=0),
        *speed_checks(small),
        Check(
            "sanitizer racecheck", partial(op_table.sanitizer, tool="racecheck", ops=sharing_ops)
        ),
        Check("sanitizer memcheck", partial(op_table.sanitizer, tool="memcheck", ops=ops)),
    ]
