"""Trains the built-in models in PyTorch, and saves the weights, data, gradients and losses."""

import argparse
import json
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from reference.pytorch_models import Parameters, decay_groups, make_loss, make_parameters
from reference.sizes import Sizes

STEPS = 10
# The data holds three batches and part of a fourth, so the steps drop a partial batch and wrap.
BATCHES = 3
SMALL = [Sizes("mlp", 6, 3, 21), Sizes("gpt2", 4, 2, 18, heads=3, seq_len=53, vocab_size=61)]
LARGE = [
    Sizes("mlp", 256, 4, 1024),
    Sizes("gpt2", 8, 4, 256, heads=4, seq_len=128, vocab_size=8192),
]

Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Recipe:
    """The fields are named as the flags of `shakedown pack`."""

    optimizer: str
    learning_rate: float
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    lr_warmup_steps: int = 0


RECIPES = [
    Recipe("adamw", 1e-3, weight_decay=0.01),
    Recipe("adamw", 2e-3, weight_decay=1.0, clip_norm=0.3, lr_warmup_steps=4),
    Recipe("adam", 1e-3, weight_decay=0.1),
    Recipe("momentum", 0.02, weight_decay=0.01, clip_norm=0.3),
    Recipe("sgd", 0.05),
]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def save_combined(path: Path, tensors: Parameters) -> None:
    """Writes a Paddle weight file with Shakedown's names and layouts."""
    ours = {}
    for name, tensor in tensors.items():
        # PyTorch keeps a linear layer's weight as [outputs, inputs].
        tensor = tensor.detach().t() if name.endswith(".weight") else tensor.detach()
        if ".qkv." in name:
            for letter, part in zip("qkv", tensor.chunk(3, -1), strict=True):
                ours[name.replace("qkv", letter)] = part
        else:
            ours[name] = tensor
    with path.open("wb") as file:
        for _, tensor in sorted(ours.items()):
            # A TensorDesc: field 1 is the data type, where 5 is fp32, and field 2 the dimensions.
            desc = b"\x08\x05" + b"".join(b"\x10" + varint(size) for size in tensor.shape)
            file.write(struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc + tensor.numpy().tobytes())


def save_data(sizes: Sizes, folder: Path) -> tuple[list[Batch], list[str]]:
    """Returns the batches, and the flags that give Shakedown the same ones."""
    rows = BATCHES * sizes.batch_size + 1
    if sizes.model == "mlp":
        x, y = torch.randn(2, rows, sizes.dimension)
        np.save(folder / "x.npy", x.numpy())
        np.save(folder / "y.npy", y.numpy())
        flags = ["--feed=x=x.npy", "--feed=y=y.npy"]
    else:
        tokens = torch.randint(sizes.vocab_size, (rows * sizes.seq_len + 1,))
        tokens.numpy().astype(np.uint16).tofile(folder / "tokens.bin")
        x, y = tokens[:-1].view(rows, -1), tokens[1:].view(rows, -1)
        flags = ["--data=tokens.bin"]
    batches = list(zip(x.split(sizes.batch_size), y.split(sizes.batch_size), strict=True))
    return batches[:BATCHES], flags


def train(sizes: Sizes, start: Parameters, batches: list[Batch], recipe: Recipe) -> list[float]:
    parameters = {name: tensor.detach().clone().requires_grad_() for name, tensor in start.items()}
    groups = decay_groups(parameters, recipe.weight_decay)
    if recipe.optimizer.startswith("adam"):
        optimizer = (torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam)(groups)
    else:
        optimizer = torch.optim.SGD(groups, momentum=0.9 if recipe.optimizer == "momentum" else 0)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = make_loss(sizes)(parameters, *batches[step % BATCHES])
        loss.backward()
        if recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters.values(), recipe.clip_norm)
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * min(1, (step + 1) / (recipe.lr_warmup_steps or 1))
        optimizer.step()
        losses.append(loss.item())
    return losses


def record(sizes: Sizes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    parameters = make_parameters(sizes)
    batches, data_flags = save_data(sizes, folder)
    make_loss(sizes)(parameters, *batches[0]).backward()
    save_combined(folder / "weights.pdiparams", parameters)
    save_combined(folder / "gradients.pdiparams", {name: p.grad for name, p in parameters.items()})
    runs = [
        {
            "flags": [f"--{name}={value}" for name, value in asdict(recipe).items()],
            "losses": train(sizes, parameters, batches, recipe),
        }
        for recipe in RECIPES
    ]
    flags = [*sizes.flags(), *data_flags, "--params=weights.pdiparams"]
    summary = {"version": 1, "pytorch": torch.__version__, "flags": flags, "runs": runs}
    (folder / "record.json").write_text(json.dumps(summary, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--large", action="store_true", help="at the sizes of the benchmark")
    arguments = parser.parse_args()
    for sizes in LARGE if arguments.large else SMALL:
        record(sizes, arguments.folder / sizes.model)


if __name__ == "__main__":
    main()
