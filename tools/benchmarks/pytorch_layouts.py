"""The small Llama under PyTorch's own tensor and sequence parallelism, and under its pipelining.

The plan of the first is torchtitan's, which compiles block by block, with merged projections.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributed import pipelining
from torch.distributed.tensor import Replicate, Shard, parallel
from torch.nn import functional

from benchmarks.pytorch_llama import make_attention
from reference.sizes import Sizes

Backward = Callable[[torch.Tensor, torch.Tensor], None]


class Block(nn.Module):  # type: ignore[misc]
    """Attention or the feed-forward part, with its norm and its residual."""

    def __init__(self, width: int, inner: tuple[int, int], mix: Callable[[Any], Any]) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width, 1e-6)
        self.first = nn.Linear(width, inner[0], bias=False)
        self.second = nn.Linear(inner[1], width, bias=False)
        self.mix = mix

    def forward(self, x: Any) -> Any:
        return x + self.second(self.mix(self.first(self.norm(x))))


def gated(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate) * up


def make_modules(sizes: Sizes) -> list[nn.Module]:
    width = sizes.dimension
    packed = width + 2 * width * sizes.key_value_heads // sizes.heads
    modules = [nn.Embedding(sizes.vocab_size, width)]
    for _ in range(sizes.layers):
        modules.append(Block(width, (packed, width), make_attention(sizes)))
        modules.append(Block(width, (6 * width, 3 * width), gated))
    modules += [nn.RMSNorm(width, 1e-6), nn.Linear(width, sizes.vocab_size, bias=False)]
    for module in modules:
        for weight in module.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)
    return modules


def cross_entropy(logits: Any, labels: torch.Tensor) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def sequence_parallel(sizes: Sizes, ranks: int, compiled: bool) -> tuple[nn.Module, Backward]:
    mesh = torch.distributed.init_device_mesh("cpu", (ranks,))
    embedding, *blocks, norm, head = modules = make_modules(sizes)
    # Shards of whole samples need no transposes around the collectives.
    tokens = Shard(0)
    style = parallel.RowwiseParallel(
        input_layouts=Replicate(), output_layouts=tokens, use_local_output=False
    )
    parallel.parallelize_module(embedding, mesh, style)
    for block in blocks:
        styles = {
            "norm": parallel.SequenceParallel(sequence_dim=0),
            "first": parallel.ColwiseParallel(input_layouts=tokens),
            "second": parallel.RowwiseParallel(output_layouts=tokens, use_local_output=False),
        }
        parallel.parallelize_module(block, mesh, styles)
        if compiled:
            block.compile(fullgraph=True)
    parallel.parallelize_module(norm, mesh, parallel.SequenceParallel(sequence_dim=0))
    style = parallel.ColwiseParallel(input_layouts=tokens, use_local_output=False)
    parallel.parallelize_module(head, mesh, style)
    model = nn.Sequential(*modules)

    def backward(ids: torch.Tensor, labels: torch.Tensor) -> None:
        with parallel.loss_parallel():
            cross_entropy(model(ids), labels).backward()

    return model, backward


def pipelined(sizes: Sizes, micro_batch: int, compiled: bool) -> tuple[nn.Module, Backward]:
    """On two ranks, with the cut where their matmuls are most even."""
    rank = torch.distributed.get_rank()
    modules = make_modules(sizes)
    costs = [0] + [sum(p.numel() for p in module.parameters()) for module in modules[1:]]
    cut = min(range(len(costs)), key=lambda end: abs(sum(costs[:end]) - sum(costs[end:])))
    model = nn.Sequential(*(modules[cut:] if rank else modules[:cut]))
    if compiled:
        model.compile(fullgraph=True)
    schedule = pipelining.Schedule1F1B(
        pipelining.PipelineStage(model, rank, 2, torch.device("cpu")),
        sizes.batch_size // micro_batch,
        torch.compile(cross_entropy, fullgraph=True) if compiled else cross_entropy,
    )

    def backward(ids: torch.Tensor, labels: torch.Tensor) -> None:
        if rank == 0:
            schedule.step(ids)
        else:
            schedule.step(target=labels, return_outputs=False)

    return model, backward
