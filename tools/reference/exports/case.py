"""A strategy on a model, and what any framework must make of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SEQUENCE = 32
STEPS = 2
LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "max_position_embeddings": SEQUENCE,
    "vocab_size": 64,
    "tie_word_embeddings": False,
}
# Its output layer costs as much as several others, which makes the stages uneven.
WORDY_LLAMA = LLAMA | {"vocab_size": 2048}
ODD_TIED_LLAMA = LLAMA | {"vocab_size": 65, "tie_word_embeddings": True}
MIXTRAL = LLAMA | {
    "model_type": "mixtral",
    "num_hidden_layers": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
DEFAULTS = {
    "cp_mode": "all_gather",
    "offload": "none",
    "precision": "fp32",
    "recompute": "none",
    "reduce_dtype": "fp32",
    "schedule": "1f1b",
    "sp": "0",
    "zero": "0",
}


@dataclass(frozen=True)
class Case:
    strategy: str
    model: dict[str, Any] = field(default_factory=LLAMA.copy)
    batch: int = 8
    # The layers of each pipeline stage.
    stages: tuple[int, ...] = ()
    trains: bool = True

    def __getitem__(self, key: str) -> str:
        given = dict(setting.split("=") for setting in self.strategy.split(","))
        return given.get(key, DEFAULTS.get(key, "1"))

    def number(self, key: str) -> int:
        return int(self[key])

    def numbers(self, *keys: str) -> list[int]:
        return [self.number(key) for key in keys]

    @property
    def ranks(self) -> int:
        return self.number("dp") * self.number("cp") * self.number("tp") * self.number("pp")

    @property
    def micro_batch(self) -> int:
        whole = self.batch // self.number("dp")
        return self.number("micro_batch") if "micro_batch=" in self.strategy else whole

    @property
    def micro_batches(self) -> int:
        return self.batch // self.number("dp") // self.micro_batch

    @property
    def sharded_replicas(self) -> int:
        if self["zero"] == "0":
            return 1
        return self.number("dp_shard" if "dp_shard=" in self.strategy else "dp")


@dataclass(frozen=True)
class Rank:
    index: int
    file: Path
    folder: Path


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted}, but found {found}")


def expect_losses(case: Case, found: list[float], serial: list[float]) -> None:
    """The second loss shows whether the first update was that of the whole batch."""
    expect("steps", len(found), STEPS)
    moved = abs(serial[1] - serial[0])
    tolerance = moved * (0.002 if case["precision"] == "fp32" else 0.05)
    if not all(abs(a - b) < tolerance for a, b in zip(found, serial, strict=True)):
        raise AssertionError(f"the losses are {found}, and the serial run's {serial}")
