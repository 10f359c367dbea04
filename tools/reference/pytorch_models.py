"""The built-in models as a PyTorch user would write them for speed."""

from collections.abc import Callable

import torch
from torch.nn import functional

from reference.sizes import Sizes

Parameters = dict[str, torch.Tensor]
Loss = Callable[[Parameters, torch.Tensor, torch.Tensor], torch.Tensor]


def make_parameters(sizes: Sizes) -> Parameters:
    """Biases and norms are random too, so that a mistake in their use shows."""
    width = sizes.dimension
    parameters = {}

    def add_linear(name: str, inputs: int, outputs: int) -> None:
        parameters[f"{name}.weight"] = torch.randn(outputs, inputs) / inputs**0.5
        parameters[f"{name}.bias"] = 0.1 * torch.randn(outputs)

    def add_norm(name: str) -> None:
        parameters[f"{name}.weight"] = 1 + 0.1 * torch.randn(width)
        parameters[f"{name}.bias"] = 0.1 * torch.randn(width)

    if sizes.model == "mlp":
        for layer in range(sizes.layers):
            add_linear(f"fc.{layer}", width, width)
    else:
        parameters["wte"] = torch.randn(sizes.vocab_size, width) / width**0.5
        parameters["wpe"] = torch.randn(sizes.seq_len, width) / width**0.5
        for layer in range(sizes.layers):
            add_norm(f"h.{layer}.ln_1")
            add_linear(f"h.{layer}.attn.qkv", width, 3 * width)
            add_linear(f"h.{layer}.attn.proj", width, width)
            add_norm(f"h.{layer}.ln_2")
            add_linear(f"h.{layer}.mlp.fc", width, 4 * width)
            add_linear(f"h.{layer}.mlp.proj", 4 * width, width)
        add_norm("ln_f")
    return {name: tensor.requires_grad_() for name, tensor in parameters.items()}


def linear(parameters: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    return functional.linear(x, parameters[f"{name}.weight"], parameters[f"{name}.bias"])


def norm(parameters: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    weight, bias = parameters[f"{name}.weight"], parameters[f"{name}.bias"]
    return functional.layer_norm(x, x.shape[-1:], weight, bias)


def make_loss(sizes: Sizes) -> Loss:
    def mlp(parameters: Parameters, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for layer in range(sizes.layers):
            x = linear(parameters, f"fc.{layer}", functional.gelu(x) if layer else x)
        return functional.mse_loss(x, y)

    def gpt2(parameters: Parameters, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = functional.embedding(ids, parameters["wte"]) + parameters["wpe"]
        for layer in range(sizes.layers):
            name = f"h.{layer}"
            qkv = linear(parameters, f"{name}.attn.qkv", norm(parameters, f"{name}.ln_1", x))
            q, k, v = (
                part.unflatten(-1, (sizes.heads, -1)).transpose(1, 2) for part in qkv.chunk(3, -1)
            )
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + linear(parameters, f"{name}.attn.proj", heads.transpose(1, 2).flatten(2))
            wide = linear(parameters, f"{name}.mlp.fc", norm(parameters, f"{name}.ln_2", x))
            active = functional.gelu(wide, approximate="tanh")
            x = x + linear(parameters, f"{name}.mlp.proj", active)
        logits = functional.linear(norm(parameters, "ln_f", x), parameters["wte"])
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    return mlp if sizes.model == "mlp" else gpt2


def decay_groups(parameters: Parameters, weight_decay: float) -> list[dict[str, object]]:
    """Optimizer groups in which biases and norms do not decay."""
    return [
        {"params": [p for p in parameters.values() if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters.values() if p.dim() == 1], "weight_decay": 0.0},
    ]
