"""Trains a downloaded model in transformers, and saves what Shakedown needs to do the same."""

import argparse
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers

from reference.transformers_training import is_encoder, load, save_data, train

TEXT = Path(__file__).with_name("gettysburg_address.txt")


def add_classifier(model: Any, snapshot: Path, folder: Path) -> None:
    """Both must start from the same new head, so it becomes a shard beside the published file."""
    head = model.classifier.state_dict(prefix="classifier.")
    safetensors.torch.save_file(head, folder / "head.safetensors")
    for link, target in ("config.json", "config.json"), ("base.safetensors", "model.safetensors"):
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(snapshot / target)
    with safetensors.safe_open(snapshot / "model.safetensors", "pt") as base:
        files = dict.fromkeys(base.keys(), "base.safetensors")
    files |= dict.fromkeys(head, "head.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    snapshot, folder = arguments.snapshot, arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)

    model = load(snapshot, as_classifier=True)
    if is_encoder(model.config):
        add_classifier(model, snapshot, folder)
    flags = [f"--model={folder if is_encoder(model.config) else snapshot}"]
    tokenizer = tokenizers.Tokenizer.from_file(str(snapshot / "tokenizer.json"))
    tokens = torch.tensor(tokenizer.encode(" ".join(TEXT.read_text().split())).ids)
    batches, data_flags = save_data(model.config, tokens, batch_size=2, seq_len=32, folder=folder)
    losses, recipe_flags = train(model, batches, learning_rate=5e-5, weight_decay=0.01)
    record = {"flags": flags + data_flags + recipe_flags, "losses": losses}
    (folder / "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
