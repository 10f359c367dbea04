"""Checks that transformers and peft load what `train` saves, and compute the same with it."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file

from reference.archives import run, save
from reference.compare_zoo import load_zoo
from reference.record_transformers import CASES, record
from reference.transformers_training import STEPS, Batch, load, loss_of, train

TOLERANCE = 1e-3


def train_here(shakedown: Path, folder: Path, out: Path, flags: list[str]) -> list[float]:
    """Returns the losses. Paths in the flags start at `folder`."""
    command = [str(shakedown.resolve()), "train", f"--out={out}", *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return list(json.loads((out / "summary.json").read_text())["losses"])


def difference_in_logits(first: Any, second: Any, batch: Batch) -> float:
    with torch.no_grad():
        difference = first(**batch).logits - second(**batch).logits
    return float(difference.abs().max().nan_to_num(torch.inf))


def lora_error(
    shakedown: Path, base: Path, folder: Path, batches: list[Batch], flags: list[str]
) -> float:
    """peft starts from our untrained adapters, and must reach our losses and our trained ones."""
    flags = [f"--model={base}", "--lora_rank=4", "--lora_alpha=8", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        start, end = Path(scratch, "start"), Path(scratch, "end")
        train_here(shakedown, folder, start, [*flags, "--steps=1", "--learning_rate=0"])
        theirs = peft.PeftModel.from_pretrained(load(base), start, is_trainable=True).eval()
        losses, recipe = train(theirs, batches, learning_rate=0.002, weight_decay=0.1)
        ours = train_here(shakedown, folder, end, [*flags, *recipe, f"--steps={STEPS}"])
        trained = peft.PeftModel.from_pretrained(load(base), end).eval()
    with torch.no_grad():
        after = [loss_of(model, batches[0]).item() for model in (trained, theirs)]
    errors = torch.tensor([*ours, after[0]]) - torch.tensor([*losses, after[1]])
    return float(errors.abs().max().nan_to_num(torch.inf))


def state_dict_error(shakedown: Path, name: str, folder: Path) -> float:
    zoo = load_zoo()
    module, inputs = zoo.build(name)
    archive = folder / "model.pt2"
    save(zoo.export(module, inputs), inputs, archive)
    feeds = [f"--feed={key}={archive.with_suffix(f'.{key}.npy')}" for key in inputs]
    recipe = [
        "--optimizer=sgd",
        f"--learning_rate={zoo.LEARNING_RATE}",
        "--steps=1",
        "--strategy=dp=1",
    ]
    run(shakedown, "train", "--model", archive, "--out", folder / "run", *feeds, *recipe)
    loaded, _ = zoo.build(name)
    loaded.load_state_dict(load_file(folder / "run" / "model.safetensors"))
    module(**inputs).backward()
    torch.optim.SGD(module.parameters(), zoo.LEARNING_RATE).step()
    pairs = zip(module.state_dict().values(), loaded.state_dict().values(), strict=True)
    return max(float((x - y).abs().max().float().nan_to_num(torch.inf)) for x, y in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    shakedown = parser.parse_args().shakedown
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    errors = []

    def report(what: str, error: float) -> None:
        print(
            f"{what:40} off by {error:.1e}  {'ok' if error <= TOLERANCE else 'FAILED'}", flush=True
        )
        errors.append(error)

    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, out = Path(scratch, "model"), Path(scratch, "run")
            theirs, batches = record(case, folder)
            flags = json.loads((folder / "record.json").read_text())["flags"]
            train_here(shakedown, folder, out, ["--model=.", f"--steps={STEPS}", *flags])
            report(f"{name}: logits", difference_in_logits(load(out), theirs, batches[0]))
            data = [
                flag
                for flag in flags
                if not flag.startswith(("--learning", "--weight", "--dropout"))
            ]
            report(f"{name}: LoRA", lora_error(shakedown, folder, folder, batches, data))
    for name in ("qwen2", "llama_lora", "resnet18"):
        with tempfile.TemporaryDirectory() as scratch:
            report(f"{name}.pt2: state dict", state_dict_error(shakedown, name, Path(scratch)))
    sys.exit(0 if max(errors) <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
