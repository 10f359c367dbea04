"""Drives Shakedown from Optuna: one `bench` call for each trial, pruned from its progress lines.

pip install optuna
python examples/optuna_search.py build/bin/shakedown
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna

MODEL = ["--model=gpt2", "--layers=2", "--dimension=128", "--seq_len=64", "--vocab_size=1024"]
BATCH = 8
WARMUP = 3


def ended_steps(progress: Path) -> list[dict[str, float]]:
    # The last piece is empty, or a line that is still being written.
    return [json.loads(line) for line in progress.read_text().split("\n")[:-1]]


def samples_per_second(trial: optuna.Trial, shakedown: str) -> float:
    strategy = ",".join(
        [
            str(trial.suggest_categorical("layout", ["dp=2", "dp=2,zero=3", "tp=2", "pp=2"])),
            f"micro_batch={trial.suggest_categorical('micro_batch', [1, 2, 4])}",
            f"recompute={trial.suggest_categorical('recompute', ['none', 'full'])}",
        ]
    )
    with tempfile.NamedTemporaryFile() as progress:
        command = [shakedown, "bench", *MODEL, f"--batch_size={BATCH}", f"--strategy={strategy}"]
        command += [f"--warmup_steps={WARMUP}", "--profile_steps=20", "--json"]
        command += [f"--progress={progress.name}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as bench:
            reported = WARMUP
            while bench.poll() is None:
                time.sleep(0.05)
                for step in ended_steps(Path(progress.name))[reported:]:
                    trial.report(BATCH / step["seconds"], reported)
                    reported += 1
                if trial.should_prune():
                    bench.terminate()
                    bench.communicate()
                    raise optuna.TrialPruned
            answer = json.loads(bench.communicate()[0])
    if answer.get("best") is None:
        raise optuna.TrialPruned(answer.get("error_message") or answer["candidates"][0]["reason"])
    return float(answer["best"]["samples_per_second"])


def main() -> None:
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=WARMUP + 3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(lambda trial: samples_per_second(trial, sys.argv[1]), n_trials=12)
    print(f"{study.best_params}: {study.best_value:.0f} samples/s")


if __name__ == "__main__":
    main()
