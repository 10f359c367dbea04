"""Compares the step times that `plan` predicts for this CPU with those that `bench` measures."""

import json
import statistics
import subprocess
import sys
from typing import Any

MODELS = (
    "gpt2 -l 2 -d 128 -s 64 --vocab_size 1024 -b 16",
    "gpt2 -l 4 -d 256 -s 128 --vocab_size 8192 -b 8",
    "llama -l 4 -d 256 -s 128 --vocab_size 4096 -b 8",
    "bert -l 2 -d 384 -s 128 --vocab_size 2048 -b 8",
    "mlp -l 8 -d 512 -b 256",
)
STRATEGIES = (
    "dp=2",
    "dp=2,zero=1",
    "dp=2,zero=3",
    "dp=2,micro_batch=2",
    "dp=2,recompute=full",
    "tp=2",
    "pp=2,micro_batch=2",
)
# The machine's speed drifts, so each turn calibrates again, and the median turn counts.
TURNS = 3


def speeds(program: str, command: str, model: str, key: str) -> dict[str, float]:
    words = [
        program,
        *command.split(),
        "--device",
        "cpu",
        "--json",
        "--model",
        *model.split(),
        *(f"--strategy={strategy}" for strategy in STRATEGIES),
    ]
    ranking: dict[str, Any] = json.loads(
        subprocess.run(words, capture_output=True, check=True).stdout
    )
    return {row["strategy"]: row[key] for row in ranking["candidates"]}


def main() -> None:
    program = sys.argv[1]
    errors = []
    for model in MODELS:
        turns = [
            (
                speeds(program, "plan", model, "predicted_samples_per_second"),
                speeds(program, "bench -w 2 -p 5", model, "samples_per_second"),
            )
            for _ in range(TURNS)
        ]
        for strategy in turns[0][0]:
            ratio = statistics.median(
                measured[strategy] / predicted[strategy] for predicted, measured in turns
            )
            errors.append(abs(ratio - 1))
            print(f"{model}, {strategy}: predicted over measured time {ratio:.2f}")
    median, largest = statistics.median(errors), max(errors)
    print(f"Median error {median:.1%} over {len(errors)} pairs, and the largest {largest:.0%}")


if __name__ == "__main__":
    main()
