"""A few steps of Shakedown's default recipe in transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from reference.pytorch_models import decay_groups

STEPS = 3
Batch = dict[str, torch.Tensor]


def is_encoder(config: Any) -> bool:
    return config.model_type in ("bert", "albert")


def is_masked_lm(config: Any) -> bool:
    return bool(config.architectures == ["BertForMaskedLM"])


def model_class(config: Any) -> Any:
    if is_masked_lm(config):
        return transformers.AutoModelForMaskedLM
    if is_encoder(config):
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForCausalLM


def load(folder: Path, as_classifier: bool = False) -> Any:
    """In fp32, and in evaluation mode, which turns dropout off."""
    config = transformers.AutoConfig.from_pretrained(folder)
    if as_classifier:
        config.architectures = None
    # Only the eager attention caps Gemma 2's scores.
    options = {"attn_implementation": "eager"} if config.model_type == "gemma2" else {}
    model = model_class(config).from_pretrained(
        folder, config=config, dtype=torch.float32, **options
    )
    model.config.use_cache = False
    return model.eval()


def save_data(
    config: Any, tokens: torch.Tensor, batch_size: int, seq_len: int, folder: Path
) -> tuple[list[Batch], list[str]]:
    """Returns each step's inputs, and the flags that give Shakedown the same in `folder`."""
    tokens = tokens[: STEPS * batch_size * seq_len + 1]
    tokens.numpy().astype("uint16").tofile(folder / "tokens.bin")
    flags = ["--data=tokens.bin", f"--batch_size={batch_size}", f"--seq_len={seq_len}"]
    inputs = tokens[:-1].view(STEPS, batch_size, seq_len)
    if not is_encoder(config):
        # transformers would shift `labels` itself and drop the last position; it ignores them
        # when given `shift_labels`.
        following = tokens[1:].view_as(inputs)
        pairs = zip(inputs, following, strict=True)
        return [{"input_ids": x, "labels": x, "shift_labels": y} for x, y in pairs], flags
    labels = torch.randint(config.num_labels, (STEPS, batch_size))
    if is_masked_lm(config):
        labels = inputs.flip(-1).masked_fill(torch.rand(inputs.shape) < 0.5, -100)
    np.save(folder / "labels.npy", labels.flatten(0, 1).numpy())
    batches = [{"input_ids": x, "labels": y} for x, y in zip(inputs, labels, strict=True)]
    return batches, [*flags, "--feed=labels=labels.npy"]


def loss_of(model: Any, batch: Batch) -> Any:
    if not getattr(model.config, "output_router_logits", False):
        return model(**batch).loss
    # Shakedown balances the experts within each sample, so that no strategy changes the loss.
    samples = zip(*(tensor.split(1) for tensor in batch.values()), strict=True)
    return torch.stack([model(**dict(zip(batch, x, strict=True))).loss for x in samples]).mean()


def train(
    model: Any, batches: list[Batch], learning_rate: float, weight_decay: float
) -> tuple[list[float], list[str]]:
    """Returns the losses, and the flags that give Shakedown the same recipe."""
    groups = decay_groups(
        {n: p for n, p in model.named_parameters() if p.requires_grad}, weight_decay
    )
    optimizer = torch.optim.AdamW(groups, lr=learning_rate, fused=True)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    flags = ["--dropout=0", f"--learning_rate={learning_rate}", f"--weight_decay={weight_decay}"]
    return losses, flags
