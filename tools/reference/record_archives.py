"""Exports the few archives that the tests keep, each with its inputs and PyTorch's answers."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from reference.archives import save, shrink, train
from reference.aten_cases.case import CaseSum
from reference.compare_aten import CASES, INPUTS
from reference.compare_zoo import load_zoo


class Noisy(nn.Module):  # type: ignore[misc]
    """Keeps what each random op draws in a buffer."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        self.register_buffer("table", torch.tensor([1.0, 0.5]))
        for name in (
            "uniform",
            "normal",
            "integers",
            "coins",
            "order",
            "channels",
            "waits",
            "alpha",
        ):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, x: Any) -> Any:
        many = torch.ones(100, 100)
        self.uniform.copy_(torch.rand_like(many).mean() + torch.empty(9999).uniform_(2, 4).mean())
        self.normal.copy_(torch.normal(many, 3).square().mean() + torch.randn(9999).mean())
        self.integers.copy_(torch.randint(2, 6, (9999,)).float().mean())
        self.coins.copy_(torch.bernoulli(many / 4).mean() + many.clone().bernoulli_(0.5).mean())
        self.order.copy_(torch.randperm(100).square().sum())
        self.channels.copy_(nn.functional.dropout1d(many[None], 0.5).std(2).max())
        self.waits.copy_(torch.empty(9999).exponential_(2).mean())
        self.alpha.copy_(nn.functional.alpha_dropout(torch.randn(9999), 0.3, True).std())
        return (x * self.weight * self.table).sum()


class Unsupported(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return torch.fft.rfft(x).abs().sum() + x.nonzero().sum() + x.lgamma().sum()


def keep(
    folder: Path, name: str, module: Any, inputs: dict[str, Any], steps: int, **options: Any
) -> None:
    archive = folder / f"{name}.pt2"
    fed = inputs if steps > 0 else {}
    save(torch.export.export(module, (), inputs, strict=False, **options), fed, archive)
    shrink(archive)
    if steps > 0:
        answers = train(module, inputs, steps)
        norms = {
            key: float(np.linalg.norm(gradient)) for key, gradient in answers.gradients.items()
        }
        record = {"inputs": list(inputs), "losses": answers.losses, "gradient_norms": norms}
        archive.with_suffix(".json").write_text(json.dumps(record, indent=0) + "\n")


class Keywords(nn.Module):  # type: ignore[misc]
    """Dynamic shapes need named arguments."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, labels: Any) -> Any:
        return self.model(input_ids=input_ids, labels=labels, use_cache=False).loss


class PaddedKeywords(Keywords):
    def forward(self, input_ids: Any, labels: Any, attention_mask: Any = None) -> Any:
        return self.model(
            input_ids=input_ids, attention_mask=attention_mask, labels=labels, use_cache=False
        ).loss


def keep_t5(folder: Path, zoo: Any) -> None:
    """With dropout, so only the serial run can say what it must give."""
    module, inputs = zoo.build("t5", dropout=0.1)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    shapes = dict.fromkeys(inputs, sizes)
    keep(folder, "t5", PaddedKeywords(module.model), inputs, 0, dynamic_shapes=shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    zoo = load_zoo()
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    for name, settings in (("mixtral", small | {"sliding_window": 5}), ("transformer_encoder", {})):
        module, inputs = zoo.build(name, **settings)
        keep(folder, name, module, inputs, 3)
    layers = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 10))
    layers[0].bias.requires_grad = False
    module, inputs = zoo.classifier(nn.Sequential(*layers), 4)
    keep(folder, "batch_norm", module, inputs, 3)
    keep(folder, "ops", CaseSum(CASES, 0), INPUTS, 1)

    module, inputs = zoo.build(
        "llama", tie_word_embeddings=True, hidden_size=16, intermediate_size=16
    )
    del inputs["attention_mask"]
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim("length", max=4096)}
    keep(folder, "llama", Keywords(module.model), inputs, 3, dynamic_shapes=(sizes, sizes))
    with torch.device("meta"):
        module, _ = zoo.build("llama", hidden_size=1024, intermediate_size=2048)
        ids = {name: torch.zeros(2, 16384, dtype=torch.long) for name in inputs}
    keep(
        folder,
        "llama_meta",
        Keywords(module.model),
        ids,
        0,
        dynamic_shapes=({0: sizes[0], 1: sizes[0]},) * 2,
    )
    keep_t5(folder, zoo)
    keep(folder, "noisy", Noisy(), {"x": torch.ones(2)}, 0)
    keep(folder, "no_loss", nn.Linear(3, 2), {"input": torch.ones(4, 3)}, 0)
    keep(folder, "unsupported", nn.Sequential(Unsupported()), {"input": torch.ones(4)}, 0)


if __name__ == "__main__":
    main()
