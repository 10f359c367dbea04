"""accelerate's launcher reads the file, and its Accelerator what the launcher passes on."""

import os
import re
from typing import Any

import accelerate
import torch
from accelerate.commands import launch
from accelerate.utils.launch import prepare_multi_gpu_env
from torch.distributed.fsdp import CPUOffloadPolicy

from reference.exports import torch_training as training
from reference.exports.case import LLAMA, STEPS, Case, Rank, expect, expect_losses

FILE = "accelerate_config.yaml"
CASES = [
    Case("dp=1,micro_batch=4"),
    Case("dp=2,micro_batch=2"),
    Case("dp=2,precision=bf16"),
    Case("dp=2,zero=1"),
    Case("dp=2,zero=2,micro_batch=2,recompute=full"),
    Case("dp=2,zero=3,precision=bf16,reduce_dtype=bf16"),
    Case("dp=4,zero=3,dp_shard=2"),
    Case("tp=2"),
    Case("tp=2", LLAMA | {"tie_word_embeddings": True}),
    # Pinned memory, fp16's loss scaler and the attention kernels of cp need a GPU.
    Case("dp=2,zero=3,offload=all", trains=False),
    Case("dp=2,precision=fp16", trains=False),
    Case("cp=2,zero=3", trains=False),
    Case("dp=2,cp=2,cp_mode=ring,zero=3", trains=False),
]


def processes(case: Case) -> int:
    return case.ranks


def make_accelerator(case: Case, rank: Rank) -> Any:
    arguments = launch.launch_command_parser().parse_args(["--config_file", str(rank.file), "x.py"])
    arguments, *_ = launch._validate_launch_command(arguments)
    expect("processes", arguments.num_processes, case.ranks)
    expect("launched in parallel", arguments.use_fsdp or arguments.multi_gpu, case.ranks > 1)
    os.environ.update(prepare_multi_gpu_env(arguments))
    training.join(case, rank)
    # It sets up FSDP and tensor parallelism only among GPUs, though PyTorch runs both on the CPU.
    state = accelerate.PartialState(cpu=True)
    if arguments.use_parallelism_config:
        state.distributed_type = accelerate.DistributedType.MULTI_GPU
    return accelerate.Accelerator(
        gradient_accumulation_steps=asked_of_the_script(rank, "gradient_accumulation_steps")
    )


def asked_of_the_script(rank: Rank, argument: str) -> int:
    (number,) = re.findall(rf"\({argument}=(\d+)\)", rank.file.read_text())
    return int(number)


def check_accelerator(case: Case, accelerator: Any) -> None:
    expect("precision", accelerator.mixed_precision, case["precision"].replace("fp32", "no"))
    expect("FSDP", accelerator.is_fsdp2, case["zero"] != "0")
    layout = accelerator.parallelism_config
    if layout is None:
        expect("dp", accelerator.num_processes, case.number("dp"))
        return
    degrees = [layout.data_parallel_size, layout.tp_size, layout.cp_size]
    expect("dp, tp and cp", degrees, case.numbers("dp", "tp", "cp"))
    expect("dp_shard", layout.dp_shard_size, case.sharded_replicas)
    if layout.cp_enabled:
        method = {"all_gather": "allgather", "ring": "alltoall"}[case["cp_mode"]]
        expect("cp_mode", layout.cp_handler.cp_comm_strategy, method)
    if not accelerator.is_fsdp2:
        return
    plugin = accelerator.state.fsdp_plugin
    expect("zero=3", plugin.reshard_after_forward, case["zero"] == "3")
    expect("offload", isinstance(plugin.cpu_offload, CPUOffloadPolicy), case["offload"] == "all")
    expect("recompute", plugin.activation_checkpointing, case["recompute"] == "full")
    if case["precision"] != "fp32":
        wanted = training.DTYPES[case["reduce_dtype"]]
        expect("reduce_dtype", plugin.mixed_precision_policy.reduce_dtype, wanted)


def check(case: Case, rank: Rank) -> None:
    serial = training.serial_losses(case)
    model = training.make_model(case)
    if case["tp"] != "1":
        model.save_pretrained(f"model.{rank.index}")
    accelerator = make_accelerator(case, rank)
    check_accelerator(case, accelerator)
    loader = torch.utils.data.DataLoader(
        training.make_tokens(case), batch_size=asked_of_the_script(rank, "batch_size")
    )
    loader = accelerator.prepare(loader)
    expect("micro-batches", [len(one) for one in loader], [case.micro_batch] * case.micro_batches)
    expect("accumulation", accelerator.gradient_accumulation_steps, case.micro_batches)
    if not case.trains:
        return

    if case["tp"] != "1":
        mesh = accelerator.torch_device_mesh
        model = type(model).from_pretrained(f"model.{rank.index}", tp_plan="auto", device_mesh=mesh)
    model, optimizer = accelerator.prepare(model.train(), training.make_optimizer(model))
    queries = next(value for name, value in model.named_parameters() if "q_proj" in name)
    held = queries.to_local() if hasattr(queries, "to_local") else queries
    shards = case.sharded_replicas * case.number("tp")
    expect("a rank's share of a weight", held.numel(), case.model["hidden_size"] ** 2 // shards)
    losses = []
    for _ in range(STEPS):
        parts = []
        for tokens in loader:
            with accelerator.accumulate(model):
                loss = model(input_ids=tokens, labels=tokens).loss
                parts.append(loss.item())
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
        losses.append(training.mean_over_ranks(parts))
    expect_losses(case, losses, serial)
