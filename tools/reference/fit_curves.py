"""Fits the cost model's curves to published microbenchmarks, and prints their constants.

The formulas are those of tuner/cost/op_time.cc, and tuner/cost/gpus.cc holds the results. The
tables are from NVIDIA's AIConfigurator and from Hugging Face's Ultra-Scale Playbook.
"""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MEMORY_RATES = {"A100": 0.9 * 2039e9, "H100": 0.9 * 3350e9}
Columns = dict[str, Any]
Curve = Callable[[dict[str, float]], Any]


def read(path: Path, keep: Callable[[dict[str, str]], bool]) -> Columns:
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if keep(row)]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def numbers(table: Columns, *keys: str) -> list[Any]:
    return [table[key].astype(float) for key in keys]


def fit(title: str, curve: Curve, seconds: Any, start: dict[str, float]) -> None:
    """Gauss-Newton on the logarithms of times and constants, with Huber's weights for outliers."""

    def errors(point: Any) -> Any:
        return np.log(curve(dict(zip(start, np.exp(point), strict=True))) / seconds)

    point = np.log(list(start.values()))
    for _ in range(200):
        residual = errors(point)
        slopes = np.stack(
            [(errors(point + h) - residual) / 1e-6 for h in 1e-6 * np.eye(len(start))]
        )
        weighted = slopes / np.maximum(np.abs(residual), 0.05)
        step = np.linalg.solve(weighted @ slopes.T + np.eye(len(start)), weighted @ residual)
        point -= np.clip(step, -0.3, 0.3)
    off = np.abs(np.expm1(errors(point)))
    constants = ", ".join(f"{name} {x:.3g}" for name, x in zip(start, np.exp(point), strict=True))
    print(f"{title}: {constants}")
    print(f"  {len(off)} rows, off by {np.median(off):.1%} at the median and ", end="")
    print(f"{np.quantile(off, 0.9):.1%} at the 90th percentile")


def fit_matmuls(folder: Path, gpu: str) -> None:
    """Of the shapes that training meets, which have no side under 256."""
    table = read(
        folder / "aiconfigurator_gemm.csv",
        lambda row: gpu in row["device"]
        and row["gemm_dtype"] == "bfloat16"
        and min(int(row[side]) for side in "mnk") >= 256,
    )
    m, n, k, milliseconds = numbers(table, "m", "n", "k", "latency")

    def curve(c: dict[str, float]) -> Any:
        compute = 2 * (m * n + c["idle_outputs"]) * (k + c["extra_depth"]) / c["flops"]
        return c["seconds_per_op"] + np.maximum(
            compute, 2 * (m * k + k * n + m * n) / MEMORY_RATES[gpu]
        )

    start = {"flops": 4e14, "idle_outputs": 3e5, "extra_depth": 100, "seconds_per_op": 3e-6}
    fit(f"{gpu} matmuls", curve, milliseconds / 1e3, start)


def fit_attention(folder: Path, gpu: str) -> None:
    table = read(folder / "aiconfigurator_attention.csv", lambda row: gpu in row["device"])
    keys = ("batch_size", "isl", "num_heads", "head_dim", "latency")
    batch, length, heads, width, milliseconds = numbers(table, *keys)

    def curve(c: dict[str, float]) -> Any:
        rows = batch * heads * length + c["idle_rows"]
        return 4 * width * rows * (length / 2 + c["extra_keys"]) / c["flops"]

    start = {"flops": 3e14, "idle_rows": 1e4, "extra_keys": 300}
    fit(f"{gpu} attention", curve, milliseconds / 1e3, start)


def fit_collectives(folder: Path, gpu: str) -> None:
    table = read(folder / "aiconfigurator_nccl.csv", lambda row: gpu in row["device"])
    members, elements, milliseconds = numbers(table, "num_gpus", "message_size", "latency")
    reduces = table["op_name"] == "all_reduce"
    hops = (1 + reduces) * (members - 1)
    received = 2 * elements * hops / members

    def curve(c: dict[str, float]) -> Any:
        gain = np.where(reduces, c["all_reduce_gain"], 1)
        rate = c["bytes_per_second"] * gain * members / (members + c["idle_members"])
        sending = (received + np.sqrt(received * c["ramp_bytes"])) / rate
        return c["start_seconds"] + hops * c["latency"] + sending

    start = {"start_seconds": 5e-6, "latency": 1e-6, "bytes_per_second": 3e11}
    start |= {"ramp_bytes": 1e6, "idle_members": 0.5, "all_reduce_gain": 1.1}
    fit(f"{gpu} collectives", curve, milliseconds / 1e3, start)


def fit_network(folder: Path) -> None:
    """The table's rates are taken as bus bandwidths, of eight GPUs to a node."""
    table = read(
        folder / "ultrascale_playbook_collectives.csv",
        lambda row: row["collective"] != "AllReduce" and row["nodes"] != "1",
    )
    nodes, rate = numbers(table, "nodes", "line_gb_s")

    def curve(c: dict[str, float]) -> Any:
        return (nodes / 2) ** c["congestion"] / (8 * c["bytes_per_second"])

    fit("The Playbook's network", curve, 1e-9 / rate, {"bytes_per_second": 2e10, "congestion": 0.5})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    folder = parser.parse_args().measurements
    for gpu in MEMORY_RATES:
        fit_matmuls(folder, gpu)
        fit_attention(folder, gpu)
    for gpu in (*MEMORY_RATES, "H200"):
        fit_collectives(folder, gpu)
    fit_network(folder)


if __name__ == "__main__":
    main()
