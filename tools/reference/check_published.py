"""Downloads published models, and compares three training steps' losses with transformers'.

It also fine-tunes one of them with the default settings, which must lower its loss on unseen text,
and with LoRA beside peft.
"""

import argparse
import hashlib
import importlib.metadata
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

TOLERANCE = 1e-3
STRATEGIES = {
    "openai-community/gpt2": ["tp=2", "pp=2,micro_batch=1", "dp=2,zero=3"],
    "google-bert/bert-base-uncased": [
        "tp=2",
        "tp=4,tp_mode=2d",
        "pp=2,micro_batch=1",
        "dp=2,zero=2",
    ],
    # It has 9 heads, and 3 for keys and values.
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["tp=3", "pp=3,micro_batch=1", "dp=2,zero=1"],
}
# The answers on record hold while these are unchanged.
RECORDERS = ["record_published.py", "transformers_training.py", "gettysburg_address.txt"]
FINE_TUNED = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZE = Path(__file__).resolve().parents[2] / "examples/tokenize_text.py"


def download(name: str) -> Path:
    # Imported here, so that --help needs nothing installed.
    import huggingface_hub

    for file in ("config.json", "tokenizer.json", "model.safetensors"):
        path = huggingface_hub.hf_hub_download(name, file)
    return Path(path).parent


def recorded(snapshot: Path, cache: Path) -> Path:
    """Returns a folder with the data and transformers' losses."""
    key = hashlib.sha256(f"{snapshot} {importlib.metadata.version('transformers')}".encode())
    for name in RECORDERS:
        key.update(Path(__file__).with_name(name).read_bytes())
    folder = cache / key.hexdigest()[:16]
    if not (folder / "record.json").exists():
        command = [sys.executable, "-B", "-m", "reference.record_published"]
        subprocess.run([*command, snapshot, folder], check=True)
    return folder


def train(binaries: Path, folder: Path, record: Any, strategy: str) -> Any:
    """Returns the result of the replay, or that of a failed pack."""
    steps = ["--profile_start_step=0", f"--profile_end_step={len(record['losses'])}"]
    with tempfile.TemporaryDirectory() as trial:
        pack = ["pack", "--out", trial, "--strategy", strategy, *record["flags"]]
        for arguments in (pack, ["replay", trial, *steps]):
            command = [binaries / "shakedown", *arguments, "--json"]
            result = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
            if result["ErrorType"]:
                break
    return result


def shown(losses: list[float]) -> str:
    return " ".join(f"{loss:.6f}" for loss in losses)


def check(name: str, snapshot: Path, options: argparse.Namespace) -> bool:
    folder = recorded(snapshot, options.cache)
    record = json.loads((folder / "record.json").read_text())
    print(f"{name}\n  {'transformers':24}{shown(record['losses'])}", flush=True)
    passed = True
    for strategy in dict.fromkeys(["dp=1", *(options.strategy or STRATEGIES[name])]):
        result = train(options.binaries, folder, record, strategy)
        if result["ErrorType"]:
            close, report = False, f"{result['ErrorType']}: {result['error_message']}"
        else:
            errors = [abs(a - b) for a, b in zip(result["losses"], record["losses"], strict=True)]
            close = all(error <= TOLERANCE for error in errors)
            report = f"{shown(result['losses'])}  off by {max(errors):.1e}"
        print(f"  {strategy:23} {report}  {'ok' if close else 'FAILED'}", flush=True)
        passed &= close
    return passed


def improves(snapshot: Path, binaries: Path) -> bool:
    """Trains on the first half of Python's language reference, and tests on the second."""
    sizes = ["--seq_len=64", "--batch_size=4"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = "\n".join(dict.fromkeys(topics.values()))
        for part, half in (("seen", text[: len(text) // 2]), ("unseen", text[len(text) // 2 :])):
            (folder / f"{part}.txt").write_text(half, encoding="utf-8")
            files = ["--model", str(snapshot), "--out", f"{part}.bin", f"{part}.txt"]
            subprocess.run([sys.executable, TOKENIZE, *files], cwd=folder, check=True)
        flags = [f"--model={snapshot}", "--data=seen.bin", "--steps=20", "--out=run", *sizes]
        subprocess.run(
            [binaries / "shakedown", "train", *flags], cwd=folder, check=True, capture_output=True
        )

        def unseen_loss(model: Path) -> float:
            frozen = [f"--model={model}", "--data=unseen.bin", "--learning_rate=0", *sizes]
            losses = train(binaries, folder, {"flags": frozen, "losses": range(8)}, "dp=1")[
                "losses"
            ]
            return float(statistics.mean(losses))

        before, after = unseen_loss(snapshot), unseen_loss(folder / "run")
    verdict = "ok" if after < before else "FAILED"
    print(f"  20 steps take the loss on unseen text from {before:.3f} to {after:.3f}  {verdict}")
    return after < before


def adapts_like_peft(snapshot: Path, options: argparse.Namespace) -> bool:
    import torch

    from reference.compare_saved import lora_error
    from reference.transformers_training import load, save_data

    config = load(snapshot).config
    source = recorded(snapshot, options.cache) / "tokens.bin"
    tokens = torch.frombuffer(bytearray(source.read_bytes()), dtype=torch.uint16).long()
    with tempfile.TemporaryDirectory() as name:
        batches, flags = save_data(config, tokens, 2, 32, Path(name))
        error = lora_error(options.binaries / "shakedown", snapshot, Path(name), batches, flags)
    close = error <= TOLERANCE
    print(f"  LoRA's losses differ from peft's by {error:.1e}  {'ok' if close else 'FAILED'}")
    return close


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/check_published", description=__doc__)
    parser.add_argument(
        "--strategy", action="append", help="beside dp=1 (default: a list for each model)"
    )
    parser.add_argument("--only", action="append", choices=STRATEGIES, help="just this model")
    parser.add_argument("--binaries", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    outcomes = []
    for name in options.only or STRATEGIES:
        try:
            snapshot = download(name)
        except OSError as error:
            print(f"{name}\n  skipped, as it is unavailable: {' '.join(str(error).split())}")
            continue
        outcomes.append(check(name, snapshot, options))
        if name == FINE_TUNED:
            outcomes.append(improves(snapshot, options.binaries))
            outcomes.append(adapts_like_peft(snapshot, options))
    if not outcomes:
        sys.exit("No model was available, so nothing was checked")
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
