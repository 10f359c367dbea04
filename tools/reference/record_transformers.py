"""Saves tiny checkpoints with random weights, and the losses that transformers trains them to."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from reference.transformers_training import STEPS, load, model_class, save_data, train

BATCH_SIZE = 4
SEQ_LEN = 6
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


LLAMA = {"intermediate_size": 24, "num_key_value_heads": 2, "rms_norm_eps": 0.01, "rope_theta": 50}
CASES = {
    "gpt2": Case("gpt2", {"n_inner": 24, "layer_norm_epsilon": 0.01}),
    "bert": Case("bert", {"intermediate_size": 24, "layer_norm_eps": 0.01, "num_labels": 3}),
    "albert": Case("albert", {"intermediate_size": 24, "embedding_size": 8}, torch.float16),
    "llama": Case("llama", LLAMA | {"head_dim": 6}, torch.bfloat16, shard_size="8KB"),
    "llama_tied": Case("llama", LLAMA | {"tie_word_embeddings": True, "pad_token_id": 30}),
}


def record(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(case.model_type, **SIZES, **case.config)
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
    batches, data_flags = save_data(config, tokens, BATCH_SIZE, SEQ_LEN, folder)
    losses, recipe_flags = train(load(folder), batches, learning_rate=0.01, weight_decay=0.1)
    summary = {
        "version": 1,
        "transformers": transformers.__version__,
        "flags": data_flags + recipe_flags,
        "losses": losses,
    }
    (folder / "record.json").write_text(json.dumps(summary, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for name, case in CASES.items():
        record(case, arguments.folder / name)


if __name__ == "__main__":
    main()
