"""The sizes of a built-in model, for scripts that run it in both Shakedown and PyTorch."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Sizes:
    """The fields are named as the flags of `shakedown pack`. Those left at 0 do not apply."""

    model: str
    batch_size: int
    layers: int
    dimension: int
    heads: int = 0
    seq_len: int = 0
    vocab_size: int = 0
    # Of a Llama with grouped heads. No flag gives it, so its model is a configuration file.
    key_value_heads: int = 0
    # Each token takes two of them.
    experts: int = 0

    def flags(self) -> list[str]:
        return [f"--{name}={value}" for name, value in asdict(self).items() if value]
