"""What the benchmark times beside PyTorch."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from reference.sizes import Sizes

RESNET = Path(__file__).resolve().parents[2] / "../shared/programs/resnet50_train"
RESNET_LOSS = "mean_0.tmp_0"
MICRO_BATCH = 2


@dataclass(frozen=True)
class Workload:
    sizes: Sizes
    # In each turn: steps that warm the caches, then steps that count.
    warm_steps: int
    timed_steps: int
    # With one thread each if there are several. The batch is global.
    ranks: int = 1
    # Data parallelism, tensor with sequence parallelism, or a pipeline.
    layout: Literal["dp", "sp", "pp"] = "dp"
    sharded: bool = False
    clips: bool = False
    bf16: bool = False
    # Whether the time is a whole trial's, from spawn to exit, and not a step's.
    whole: bool = False

    def obstacle(self) -> str | None:
        if self.sizes.model == "resnet50" and not RESNET.is_dir():
            return f"{RESNET} is absent"
        if self.bf16 and "bf16" not in Path("/proc/cpuinfo").read_text():
            return "this processor has no bf16 instructions"
        return None

    def pack_flags(self) -> list[str]:
        if self.sizes.model == "resnet50":
            files = [f"--{k}={RESNET}/trainer_0_{k}_program.desc" for k in ("main", "startup")]
            # On one batch the loss stays finite at the program's learning rate.
            batch = [f"--{flag}={self.sizes.batch_size}" for flag in ("batch_size", "samples")]
            return [*files, f"--loss={RESNET_LOSS}", *batch]
        precision = "bf16" if self.bf16 else "fp32"
        layout = {
            "dp": f"dp={self.ranks},zero={3 * self.sharded}",
            "sp": f"tp={self.ranks},sp=1",
            "pp": f"pp={self.ranks},schedule=zero_bubble,micro_batch={MICRO_BATCH}",
        }[self.layout]
        strategy = f"--strategy={layout},precision={precision}"
        flags = self.sizes.flags()
        if self.sizes.model == "llama":
            name = "mixtral_mini.json" if self.sizes.experts else "llama_mini.json"
            flags = [
                f"--model={Path(__file__).with_name(name)}",
                f"--batch_size={self.sizes.batch_size}",
            ]
        return [*flags, strategy, *["--clip_norm=1"] * self.clips]

    def peer_flags(self) -> list[str]:
        switches = {"--shard": self.sharded, "--clip": self.clips, "--bf16": self.bf16}
        layout = [f"--layout={self.layout}", f"--micro_batch={MICRO_BATCH}"]
        return [f"--ranks={self.ranks}", *layout, *(flag for flag, on in switches.items() if on)]

    def matmul_flops(self) -> float:
        """Of a step, forward and backward; 0 where the fp32 peak is not the limit."""
        s = self.sizes
        if self.bf16 or self.whole or s.model == "resnet50":
            return 0
        if s.model == "mlp":
            return 2 * (3 * s.layers - 1) * s.batch_size * s.dimension**2
        squares = 11 + 2 * s.key_value_heads / s.heads if s.model == "llama" else 12
        squares += 9 if s.experts else 0
        each = s.layers * (squares * s.dimension + 2 * s.seq_len) + s.vocab_size
        return 6 * s.batch_size * s.seq_len * s.dimension * each


MLP_TINY = Sizes("mlp", 16, 4, 64)
GPT_MINI = Sizes("gpt2", 8, 4, 256, heads=4, seq_len=128, vocab_size=8192)
LLAMA_MINI = Sizes("llama", 8, 4, 256, heads=4, seq_len=128, vocab_size=8192, key_value_heads=2)
WORKLOADS = {
    "mlp-tiny": Workload(MLP_TINY, 100, 500),
    "mlp": Workload(Sizes("mlp", 256, 4, 1024), 3, 12),
    "gpt-mini": Workload(GPT_MINI, 1, 4),
    "gpt-mini-clip": Workload(GPT_MINI, 1, 4, clips=True),
    "gpt-mini-bf16": Workload(GPT_MINI, 1, 4, bf16=True),
    "gpt-mini-dp2": Workload(GPT_MINI, 1, 4, ranks=2),
    "gpt-mini-zero3": Workload(GPT_MINI, 1, 4, ranks=2, sharded=True),
    "llama-mini": Workload(LLAMA_MINI, 1, 4),
    "llama-mini-sp": Workload(LLAMA_MINI, 1, 4, ranks=2, layout="sp"),
    "llama-mini-pp": Workload(LLAMA_MINI, 1, 4, ranks=2, layout="pp"),
    "mixtral-mini": Workload(replace(LLAMA_MINI, experts=8), 1, 4),
    "gpt2-124m": Workload(Sizes("gpt2", 2, 12, 768, heads=12, seq_len=256, vocab_size=50257), 1, 1),
    "resnet50": Workload(Sizes("resnet50", 8, 0, 0), 1, 2),
    "mlp-tiny-trial": Workload(MLP_TINY, 10, 20, ranks=2, whole=True),
}


def drawn_at_random(seed: int) -> dict[str, Workload]:
    """An MLP and two GPTs of sizes that nothing was tuned on."""
    draw = random.Random(seed).randint
    all_sizes = [Sizes("mlp", draw(50, 400), draw(2, 6), draw(400, 1400))]
    for _ in range(2):
        heads = draw(2, 7)
        width = heads * 8 * draw(4, 12)
        all_sizes.append(
            Sizes("gpt2", draw(2, 9), draw(2, 4), width, heads, draw(50, 220), draw(2000, 12000))
        )
    return {" ".join(sizes.flags()).replace("--", ""): Workload(sizes, 1, 5) for sizes in all_sizes}
