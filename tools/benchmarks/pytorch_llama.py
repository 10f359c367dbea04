"""Llama and Mixtral as a PyTorch user would write them for speed, with merged projections."""

from collections.abc import Callable

import torch
from torch.nn import functional

from reference.pytorch_models import Loss, Parameters
from reference.sizes import Sizes


def make_attention(sizes: Sizes) -> Callable[[torch.Tensor], torch.Tensor]:
    """It takes the merged Q, K and V of all the heads, or of one rank's share of them."""
    head_width = sizes.dimension // sizes.heads
    group = sizes.heads // sizes.key_value_heads
    frequencies = 10000 ** -(torch.arange(0, head_width, 2) / head_width)
    angles = torch.outer(torch.arange(sizes.seq_len), frequencies)[:, None]
    cos, sin = angles.cos(), angles.sin()

    def rotate(x: torch.Tensor) -> torch.Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    def attend(qkv: torch.Tensor) -> torch.Tensor:
        key_heads = qkv.shape[-1] // head_width // (group + 2)
        heads = [group * key_heads, key_heads, key_heads]
        q, k, v = qkv.unflatten(-1, (-1, head_width)).split(heads, 2)
        q, k, v = (part.transpose(1, 2) for part in (rotate(q), rotate(k), v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    return attend


def make_llama(sizes: Sizes) -> tuple[Parameters, Loss]:
    width = sizes.dimension
    head_width = width // sizes.heads
    heads = [sizes.heads, sizes.key_value_heads, sizes.key_value_heads]
    shapes = {"embed": (sizes.vocab_size, width), "head": (sizes.vocab_size, width)}
    gains = ["norm"]
    for layer in range(sizes.layers):
        shapes[f"{layer}.qkv"] = (sum(heads) * head_width, width)
        shapes[f"{layer}.out"] = (width, width)
        for name in [f"{layer}.{expert}" for expert in range(sizes.experts)] or [f"{layer}"]:
            shapes[f"{name}.gate_up"] = (6 * width, width)
            shapes[f"{name}.down"] = (width, 3 * width)
        if sizes.experts:
            shapes[f"{layer}.router"] = (sizes.experts, width)
        gains += [f"{layer}.norm_1", f"{layer}.norm_2"]
    tensors = {name: 0.02 * torch.randn(shape) for name, shape in shapes.items()}
    tensors |= {name: torch.ones(width) for name in gains}
    attend = make_attention(sizes)

    def loss(parameters: Parameters, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        def project(x: torch.Tensor, norm: str, weight: str) -> torch.Tensor:
            normal = functional.rms_norm(x, [width], parameters[norm], 1e-6)
            return functional.linear(normal, parameters[weight])

        def feed_forward(x: torch.Tensor, name: str) -> torch.Tensor:
            gate, up = functional.linear(x, parameters[f"{name}.gate_up"]).chunk(2, -1)
            return functional.linear(functional.silu(gate) * up, parameters[f"{name}.down"])

        def mixture(x: torch.Tensor, layer: int) -> torch.Tensor:
            tokens = x.flatten(0, 1)
            scores, chosen = functional.linear(tokens, parameters[f"{layer}.router"]).topk(2)
            order = chosen.flatten().argsort()
            loads = chosen.flatten().bincount(minlength=sizes.experts).tolist()
            groups = tokens.index_select(0, order // 2).split(loads)
            rows = torch.cat([feed_forward(rows, f"{layer}.{i}") for i, rows in enumerate(groups)])
            rows = rows * scores.softmax(-1).view(-1, 1)[order]
            return torch.zeros_like(tokens).index_add(0, order // 2, rows).view_as(x)

        x = functional.embedding(ids, parameters["embed"])
        for layer in range(sizes.layers):
            mixed = attend(project(x, f"{layer}.norm_1", f"{layer}.qkv"))
            x = x + functional.linear(mixed, parameters[f"{layer}.out"])
            normal = functional.rms_norm(x, [width], parameters[f"{layer}.norm_2"], 1e-6)
            x = x + (mixture(normal, layer) if sizes.experts else feed_forward(normal, f"{layer}"))
        logits = project(x, "norm", "head")
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    return {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()}, loss
