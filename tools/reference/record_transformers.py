"""Saves tiny checkpoints with random weights, and the losses that transformers trains them to."""

import argparse
import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from reference.transformers_training import STEPS, Batch, load, model_class, save_data, train

BATCH_SIZE = 4
SEQ_LEN = 6
SEPARATOR = 2
# Tables are longer than the sequences, so that only their first rows are used.
SIZES = {"vocab_size": 37, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 9, "bos_token_id": 1, "eos_token_id": 2}


@dataclass(frozen=True)
class Case:
    model_type: str
    # Away from the defaults, so that a key which is not read shows.
    config: dict[str, Any]
    dtype: torch.dtype = torch.float32
    shard_size: str = "1MB"
    # "padding" feeds a mask, with token types where the model has them; "documents" packs them.
    inputs: str = ""


LLAMA = {"intermediate_size": 24, "num_key_value_heads": 2, "rms_norm_eps": 0.01, "rope_theta": 50}
GEMMA = LLAMA | {"head_dim": 6, "sliding_window": 3, "query_pre_attn_scalar": 3}


def rope(kind: str, **more: float) -> dict[str, Any]:
    original = {"original_max_position_embeddings": 64} if kind in ("llama3", "yarn") else {}
    return {"rope_scaling": {"rope_type": kind, "factor": 3.0, **original, **more}}


CASES = {
    "gpt2": Case("gpt2", {"n_inner": 24, "layer_norm_epsilon": 0.01}),
    "bert": Case("bert", {"intermediate_size": 24, "layer_norm_eps": 0.01, "num_labels": 3}),
    "albert": Case("albert", {"intermediate_size": 24, "embedding_size": 8}, torch.float16),
    "llama": Case("llama", LLAMA | {"head_dim": 6}, torch.bfloat16, shard_size="8KB"),
    "llama_tied": Case("llama", LLAMA | {"tie_word_embeddings": True, "pad_token_id": 30}),
    "llama_biases": Case(
        "llama",
        LLAMA
        | {"attention_bias": True, "mlp_bias": True}
        | rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0),
        inputs="padding",
    ),
    "mistral": Case("mistral", LLAMA | {"sliding_window": 3} | rope("linear"), inputs="documents"),
    "gpt2_documents": Case("gpt2", {"n_inner": 24}, inputs="documents"),
    "qwen2": Case(
        "qwen2",
        LLAMA
        | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
        | rope("yarn", beta_fast=2),
    ),
    "qwen3": Case("qwen3", LLAMA | {"head_dim": 6, "max_position_embeddings": 4} | rope("dynamic")),
    "gemma2": Case(
        "gemma2", GEMMA | {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 2.0}
    ),
    "gemma3_text": Case(
        "gemma3_text",
        GEMMA
        | {
            "sliding_window_pattern": 2,
            "rope_local_base_freq": 7,
            "rope_scaling": {"rope_type": "linear", "factor": 2.0},
        },
    ),
    "phi3": Case(
        "phi3",
        LLAMA
        | {
            "pad_token_id": 0,
            "original_max_position_embeddings": 4,
            "partial_rotary_factor": 0.5,
            "rope_scaling": {"rope_type": "longrope", "short_factor": [1.5], "long_factor": [4.0]},
        },
    ),
    "mixtral": Case(
        "mixtral",
        LLAMA | {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 0.5},
    ),
    "qwen3_moe": Case(
        "qwen3_moe",
        LLAMA
        | {
            "num_experts": 5,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 8,
            "mlp_only_layers": [0],
        },
    ),
    "bert_masked_lm": Case(
        "bert", {"intermediate_size": 24, "architectures": ["BertForMaskedLM"]}, inputs="padding"
    ),
    "albert_padded": Case(
        "albert", {"intermediate_size": 24, "embedding_size": 8}, inputs="padding"
    ),
}


def add_padding(config: Any, batches: list[Batch], folder: Path) -> list[str]:
    """Pads the samples on the right to different lengths. Returns the flags for the same."""
    for batch in batches:
        seen = torch.arange(SEQ_LEN) < torch.randint(2, SEQ_LEN + 1, (BATCH_SIZE, 1))
        batch["attention_mask"] = seen.long()
        if hasattr(config, "type_vocab_size"):
            batch["token_type_ids"] = torch.randint(2, seen.shape)
    names = [name for name in ("attention_mask", "token_type_ids") if name in batches[0]]
    for name in names:
        np.save(folder / f"{name}.npy", torch.cat([batch[name] for batch in batches]).numpy())
    return [f"--feed={name}={name}.npy" for name in names]


def add_documents(batches: list[Batch]) -> list[str]:
    """transformers takes a position of 0 as the start of a document."""
    for batch in batches:
        positions = torch.zeros_like(batch["input_ids"])
        for i in range(1, SEQ_LEN):
            positions[:, i] = (positions[:, i - 1] + 1) * (
                batch["input_ids"][:, i - 1] != SEPARATOR
            )
        batch["position_ids"] = positions
    return [f"--document_separator={SEPARATOR}"]


def record(case: Case, folder: Path) -> tuple[Any, list[Batch]]:
    """Returns the trained model, and its batches."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        case.model_type, **copy.deepcopy(SIZES | case.config)
    )
    model = model_class(config).from_config(config)
    # Large enough for attention to matter, and in biases and norms too, so that mistakes show.
    for parameter in model.parameters():
        parameter.data += 0.25 * torch.randn_like(parameter)
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    (folder / "generation_config.json").unlink(missing_ok=True)

    tokens = torch.randint(1, config.vocab_size, (STEPS * BATCH_SIZE * SEQ_LEN + 1,))
    # The padding token's embedding is read, but the lookup does not train it.
    if config.pad_token_id is not None:
        tokens[::5] = config.pad_token_id
    if case.inputs == "documents":
        tokens[torch.rand(tokens.shape) < 0.3] = SEPARATOR
    batches, data_flags = save_data(config, tokens, BATCH_SIZE, SEQ_LEN, folder)
    if case.inputs:
        data_flags += (
            add_padding(config, batches, folder)
            if case.inputs == "padding"
            else add_documents(batches)
        )
    model = load(folder)
    losses, recipe_flags = train(model, batches, learning_rate=0.01, weight_decay=0.1)
    summary = {
        "version": 1,
        "transformers": transformers.__version__,
        "flags": data_flags + recipe_flags,
        "losses": losses,
    }
    (folder / "record.json").write_text(json.dumps(summary, indent=1) + "\n")
    return model, batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for name, case in CASES.items():
        record(case, arguments.folder / name)


if __name__ == "__main__":
    main()
