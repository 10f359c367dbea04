"""Scores `shakedown plan` against runs that others have measured on real GPUs.

docs/tuning.md has the method and the result, and the README beside the tables their sources.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class Run:
    """One measured run, and the command that predicts it."""

    table: str
    name: str
    # A configuration, or the flags of a built-in model.
    model: Json | list[str]
    hardware: Json
    sequence: int
    batch: int
    strategy: str
    seconds: float
    software: Json
    predicted: float = 0
    fits: bool = False


def llama(
    layers: int,
    width: int,
    heads: int,
    key_heads: int,
    inner: int,
    vocabulary: int = 128256,
    *,
    tied: bool = False,
) -> Json:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "intermediate_size": inner,
        "vocab_size": vocabulary,
        "tie_word_embeddings": tied,
        "max_position_embeddings": 1 << 20,
    }


def gpt(layers: int, width: int, heads: int, vocabulary: int, dropout: float) -> list[str]:
    sizes = f"-l {layers} -d {width} --heads {heads} --vocab_size {vocabulary}"
    return f"gpt2 {sizes} --dropout {dropout}".split()


LLAMA3 = {
    "8b": (32, 4096, 32, 8, 14336),
    "70b": (80, 8192, 64, 8, 28672),
    "405b": (126, 16384, 128, 8, 53248),
}
PLAYBOOK = {
    "1B": llama(16, 2048, 32, 32, 8192, 131072, tied=True),
    "3B": llama(28, 3072, 32, 32, 8192, 131072, tied=True),
    "8B": llama(32, 4096, 32, 32, 14336, 131072),
    "80B": llama(80, 8192, 64, 64, 28672, 131072),
}
# Layers, width and heads, from LLM Foundry's pretraining configurations.
MPT = {
    "125m": (12, 768, 12),
    "350m": (24, 1024, 16),
    "760m": (24, 1536, 12),
    "1b": (24, 2048, 16),
    "3b": (32, 2560, 20),
    "7b": (32, 4096, 32),
    "13b": (40, 5120, 40),
    "30b": (48, 7168, 56),
    "70b": (80, 8192, 64),
}
# The network is what fit_curves.py fits to the Playbook's own benchmark of collectives.
PLAYBOOK_CLUSTER: Json = {
    "like": "h100-80gb",
    "network_bytes_per_second": 2.34e10,
    "network_congestion": 0.7,
}
# These boards have 96 GB of slower memory and a limit of 500 W.
TORCHTITAN_CLUSTER: Json = {
    "like": "h100-80gb",
    "memory_bytes": 95e9,
    "memory_bytes_per_second": 0.9 * 2.4e12,
}

# The software that the runs used. FlashAttention-2 reaches about half of what the H100's fastest
# kernels do, by the FlashAttention-3 paper, and the Triton kernel before it about half of that
# again, by its own.
FLASH_ATTENTION_2: Json = {"attention_share": 0.47, "attention_extra_width": 16}
EAGER: Json = {"fuses": False}
# The host's costs are round figures, which were chosen with the first half of the Playbook's rows
# in view.
NANOTRON: Json = FLASH_ATTENTION_2 | {
    "host_seconds_per_launch": 5e-5,
    "host_seconds_per_collective": 2.5e-4,
}


def rows_of(table: Path) -> list[dict[str, str]]:
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


def playbook(folder: Path) -> Iterator[Run]:
    for row in rows_of(folder / "ultrascale_playbook_sweep.csv"):
        nodes, dp, tp, pp, micro_batch, count = (
            int(row[key]) for key in ("nodes", "dp", "tp", "pp", "mbs", "grad_acc")
        )
        if nodes > 2 or row["tok_s"] == "nan" or dp * micro_batch * count != 256:
            continue
        strategy = f"dp={dp},tp={tp},sp={int(tp > 1)},pp={pp},micro_batch={micro_batch}"
        strategy += f",zero={row['zero'] if dp > 1 else 0}"
        yield Run(
            "Playbook",
            f"{row['model']} on {8 * nodes}",
            PLAYBOOK[row["model"]],
            PLAYBOOK_CLUSTER,
            4096,
            256,
            strategy,
            256 * 4096 / (float(row["tok_s_gpu"]) * 8 * nodes),
            NANOTRON,
        )


def torchtitan(folder: Path) -> Iterator[Run]:
    # By the start of the caption: the model, dp, tp, the local batch and the recomputation.
    setups = {
        "Table 1": ("8b", 8, 1, 2, "selective"),
        "Table 3": ("8b", 128, 1, 2, "selective"),
        "Llama3 70b": ("70b", 32, 8, 16, "full"),
        "Llama3 8b": ("8b", 8, 8, 12, "selective"),
    }
    for row in rows_of(folder / "torchtitan_benchmarks.csv"):
        for caption, (model, dp, tp, local, recompute) in setups.items():
            if (
                row["setup"].startswith(caption)
                and "loat8" not in row["variant"]
                and "Async" not in row["variant"]
            ):
                seconds = local * 8192 / tp / float(row["tokens_per_s_per_gpu"])
                strategy = f"dp={dp},tp={tp},sp={int(tp > 1)},zero=3,recompute={recompute}"
                yield Run(
                    "torchtitan",
                    f"{model} {row['variant']}",
                    llama(*LLAMA3[model]),
                    TORCHTITAN_CLUSTER,
                    8192,
                    dp * local,
                    strategy,
                    seconds,
                    FLASH_ATTENTION_2 | (EAGER if row["variant"] == "FSDP" else {}),
                )


def llm_foundry(folder: Path) -> Iterator[Run]:
    for row in rows_of(folder / "llm_foundry_mpt.csv"):
        if "bf16" not in row["Precision"]:
            continue
        zero = 3 if row["Sharding Strategy"] == "FULL_SHARD" else 2
        recompute = "full" if row["Activation Checkpointing"] == "True" else "none"
        # Under PURE, gradients are reduced in bf16.
        reduced = "bf16" if row["MP Mode"] == "PURE" else "fp32"
        strategy = f"dp={row['# GPUs']},zero={zero},micro_batch={row['MicroBatchSize']}"
        strategy += f",recompute={recompute},reduce_dtype={reduced}"
        sequence, batch = int(row["SeqLen (T)"]), int(row["GlobalBatchSize"])
        yield Run(
            "LLM Foundry",
            f"{row['Model']} {row['GPU']}",
            gpt(*MPT[row["Model"]], 50368, 0),
            {"like": row["GPU"].replace("_", "-")},
            sequence,
            batch,
            strategy,
            batch * sequence / float(row["Throughput (T/s)"]),
            EAGER
            | FLASH_ATTENTION_2
            | {"attention_share": 0.47 / 2 if "h100" in row["GPU"] else 0.69 / 2},
        )


def simumax(folder: Path) -> Iterator[Run]:
    for row in rows_of(folder / "simumax_b200_megatron.csv"):
        family, size, *parts = row["case"].split("_")
        if family != "llama3":
            continue
        keys = {"cp": 1, "seq": 4096} | {
            part.rstrip("0123456789"): int(part.lstrip("abcdefghijklmnopqrstuvwxyz"))
            for part in parts
            if part != "cef"
        }
        strategy = ",".join(f"{key}={keys[key]}" for key in ("dp", "tp", "cp", "pp"))
        strategy += (
            f",sp={int(keys['tp'] > 1)},zero={int(keys['dp'] * keys['cp'] > 1)},micro_batch=1"
            + (",cp_mode=ulysses" if keys["cp"] > 1 else "")
        )
        yield Run(
            "SimuMax",
            size,
            llama(keys["l"], *LLAMA3[size][1:]),
            {"like": "b200"},
            keys["seq"],
            keys["dp"] * keys["mbc"],
            strategy,
            float(row["real ms"]) / 1e3,
            {},
        )


def megatron(folder: Path) -> Iterator[Run]:
    for row in rows_of(folder / "megatron_recompute_table5.csv"):
        # Fused attention always computes its scores again, as `seqsel` does.
        strategy = (
            f"tp={row['tensor_par']},pp={row['pipeline_par']},micro_batch={row['microbatch_size']},"
            + ("recompute=full" if row["mode"] == "full" else "sp=1")
        )
        if row["pipeline_interleaving"] != "1":
            strategy += f",schedule=interleaved,vpp={row['pipeline_interleaving']}"
        model = gpt(int(row["num_blocks"]), int(row["hidden"]), int(row["attn_heads"]), 51200, 0.1)
        yield Run(
            "Megatron",
            row["model"],
            model,
            {"like": "a100-80gb"},
            int(row["seq_size"]),
            int(row["batch_size"]),
            strategy,
            float(row["iteration_seconds"]),
            {},
        )


def predict(program: Path, run: Run) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        hardware, config = Path(scratch, "hardware.json"), Path(scratch, "config.json")
        hardware.write_text(json.dumps(run.hardware))
        config.write_text(json.dumps(run.model))
        model = run.model if isinstance(run.model, list) else [str(config)]
        flags = f"-s {run.sequence} -b {run.batch} --clip_norm 1 --json"
        flags += f" --strategy {run.strategy},precision=bf16"
        done = subprocess.run(
            [program, "plan", "--hardware", hardware, "--model", *model, *flags.split()],
            capture_output=True,
            text=True,
            check=False,
        )
    candidate = json.loads(done.stdout).get("candidates", [{"reason": done.stderr}])[0]
    if "predicted_samples_per_second" in candidate:
        run.predicted = run.batch / candidate["predicted_samples_per_second"]
        run.fits = candidate["status"] == "ok"
    else:
        print(
            f"cannot express {run.table}, {run.name}, {run.strategy}: {candidate['reason']}",
            file=sys.stderr,
        )


def rank_correlation(runs: list[Run]) -> float:
    """Spearman's, with tied values given their mean rank."""

    def ranks(values: list[float]) -> list[float]:
        return [
            sum(other < value for other in values) + values.count(value) / 2 for value in values
        ]

    return statistics.correlation(
        ranks([run.seconds for run in runs]), ranks([run.predicted for run in runs])
    )


def median_error(runs: list[Run]) -> str:
    return f"{statistics.median(abs(run.predicted / run.seconds - 1) for run in runs):.1%}"


def print_row(*cells: object) -> None:
    print("".join(f"{cell!s:<22}" for cell in cells).rstrip())


def print_grids(runs: list[Run]) -> None:
    grids = defaultdict(list)
    for run in runs:
        grids[run.name].append(run)
    print_row("Grid", "Layouts", "Rank correlation", "Held out", "Lost by the pick", "Fit")
    for name, grid in grids.items():
        pick = min(grid, key=lambda run: (not run.fits, run.predicted))
        loss = 1 - min(run.seconds for run in grid) / pick.seconds
        correlations = [
            f"{rank_correlation(part):.2f}" if len(part) > 2 else "" for part in (grid, grid[1::2])
        ]
        print_row(name, len(grid), *correlations, f"{loss:.1%}", sum(run.fits for run in grid))


def print_errors(runs: list[Run]) -> None:
    tables = {
        table: [run for run in runs if run.table == table]
        for table in dict.fromkeys(run.table for run in runs)
    }
    halves = {table: (own[::2], own[1::2]) for table, own in tables.items()}
    halves["All"] = (
        [run for first, _ in halves.values() for run in first],
        [run for _, second in halves.values() for run in second],
    )
    print_row("Table", "Rows", "First half's error", "Held out", "Predicted / measured")
    for table, (first, second) in halves.items():
        ratio = statistics.median(run.predicted / run.seconds for run in first + second)
        print_row(
            table, len(first + second), median_error(first), median_error(second), f"{ratio:.2f}"
        )


def main() -> None:
    readers = {
        reader.__name__: reader for reader in (playbook, torchtitan, llm_foundry, simumax, megatron)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the shakedown program")
    parser.add_argument("measurements", type=Path, help="the folder of tables")
    parser.add_argument("--only", action="append", choices=readers, help="score just this table")
    parser.add_argument(
        "--rows", action="store_true", help="list the first half's rows, and hide the other half"
    )
    parser.add_argument(
        "--software",
        action="store_true",
        help="describe the kernels and the host of each run's framework, in place of Shakedown's",
    )
    options = parser.parse_args()
    tables = [list(readers[name](options.measurements)) for name in options.only or readers]
    runs = [run for table in tables for run in table]
    for run in runs if options.software else []:
        run.hardware = run.hardware | run.software
    if options.rows:
        groups = defaultdict(list)
        for run in runs:
            groups[run.name if run.table == "Playbook" else run.table].append(run)
        runs = [run for group in groups.values() for run in group[::2]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda run: predict(options.program, run), runs))
    runs = [run for run in runs if run.predicted > 0]
    if options.rows:
        for run in runs:
            print(f"{run.table}, {run.name}, {run.sequence} x {run.batch}, {run.strategy}:")
            print(f"  {run.seconds:.3f} s, predicted {run.predicted:.3f} s, fits: {run.fits}")
        return
    if grids := [run for run in runs if run.table == "Playbook"]:
        print_grids(grids)
    if others := [run for run in runs if run.table != "Playbook"]:
        print_errors(others)


if __name__ == "__main__":
    main()
