"""Megatron-LM's parser, validation and process groups. Its layers and schedules need CUDA."""

import importlib
import os
import shlex
import sys
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

from reference.exports.case import MIXTRAL, SEQUENCE, WORDY_LLAMA, Case, Rank, expect

# These modules hold only Triton kernels, none of which runs here.
for name in (
    "transformer.moe.ops.paged_stash",
    "ssm.ops.common.causal_conv1d_varlen",
    "ssm.ops.mamba2.batch_invariant_decode",
):
    sys.modules[f"megatron.core.{name}"] = mock.MagicMock()
arguments = importlib.import_module("megatron.training.arguments")
configs = importlib.import_module("megatron.training.argument_utils")
groups = importlib.import_module("megatron.core.parallel_state")
batches = importlib.import_module("megatron.core.num_microbatches_calculator")
block = importlib.import_module("megatron.core.transformer.transformer_block")

FILE = "megatron_flags.txt"
Accepted = partial(Case, trains=False)
CASES = [
    Accepted("dp=2,tp=2,pp=2,zero=1,micro_batch=2,recompute=full,precision=bf16", stages=(3, 3)),
    Accepted("tp=8,sp=1,precision=fp16"),
    Accepted("pp=2,micro_batch=1", WORDY_LLAMA, stages=(4, 2)),
    Accepted("pp=4,micro_batch=1", WORDY_LLAMA, stages=(2, 2, 2, 0)),
    Accepted("pp=2,vpp=3,micro_batch=2", stages=(1,) * 6),
    Accepted("pp=2,vpp=2,micro_batch=1", WORDY_LLAMA, batch=9, stages=(2, 2, 2, 0)),
    Accepted("dp=2,cp=2,zero=1,precision=bf16,reduce_dtype=bf16,micro_batch=1"),
    Accepted("cp=4,cp_mode=ring,tp=2,sp=1"),
    Accepted("cp=2,cp_mode=ulysses,tp=2"),
    Accepted("dp=4,zero=1,dp_shard=2,offload=optimizer,precision=bf16"),
    Accepted("dp=1,offload=optimizer"),
    Accepted("dp=2,zero=2,micro_batch=2,precision=bf16"),
    Accepted("dp=2,zero=3,precision=fp16"),
    Accepted("dp=2,pp=2,zero=3,micro_batch=1", stages=(3, 3)),
    Accepted("dp=8,zero=3,dp_shard=4,precision=bf16,reduce_dtype=bf16"),
    Accepted("dp=4,ep=2,tp=2,sp=1,recompute=selective,precision=bf16", MIXTRAL),
    Accepted("dp=4,cp=2,ep=4,zero=1,dp_shard=2,precision=bf16", MIXTRAL),
]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def processes(case: Case) -> int:
    return 1


def users_flags(model: dict[str, Any]) -> list[str]:
    flags = f"""--num-layers {model["num_hidden_layers"]} --hidden-size {model["hidden_size"]}
        --ffn-hidden-size {model["intermediate_size"]} --swiglu --disable-bias-linear
        --num-attention-heads {model["num_attention_heads"]} --group-query-attention
        --num-query-groups {model["num_key_value_heads"]} --untie-embeddings-and-output-weights
        --seq-length {SEQUENCE} --max-position-embeddings {SEQUENCE} --mock-data
        --tokenizer-type NullTokenizer --vocab-size {model["vocab_size"]}
        --train-iters 2 --lr 0.001 --eval-interval 2"""
    if "num_local_experts" in model:
        flags += f" --num-experts {model['num_local_experts']}"
    return flags.split()


def check_groups(case: Case, model: Any, ddp: Any) -> None:
    torch.distributed.init_process_group("fake", rank=0, world_size=case.ranks, store=FakeStore())
    groups.initialize_model_parallel(
        model.tensor_model_parallel_size,
        model.pipeline_model_parallel_size,
        model.virtual_pipeline_model_parallel_size,
        context_parallel_size=model.context_parallel_size,
        expert_model_parallel_size=model.expert_model_parallel_size,
        expert_tensor_parallel_size=model.expert_tensor_parallel_size,
        num_distributed_optimizer_instances=ddp.num_distributed_optimizer_instances,
        create_gloo_process_groups=False,
    )
    degrees = [
        groups.get_data_parallel_world_size(),
        groups.get_tensor_model_parallel_world_size(),
        groups.get_expert_tensor_parallel_world_size(),
        groups.get_context_parallel_world_size(),
        groups.get_expert_model_parallel_world_size(),
        groups.get_pipeline_model_parallel_world_size(),
        groups.get_virtual_pipeline_model_parallel_world_size() or 1,
    ]
    expect("degrees", degrees, case.numbers("dp", "tp", "tp", "cp", "ep", "pp", "vpp"))
    if case["zero"] != "0":
        shards = groups.get_data_parallel_world_size(True, partial_data_parallel=True)
        expect("shards", shards, case.sharded_replicas * case.number("cp"))


def check_layers(case: Case, model: Any) -> None:
    expect("sp", model.sequence_parallel, case["sp"] == "1")
    if case["cp"] != "1":
        kind = {"all_gather": "all_gather", "ring": "p2p", "ulysses": "a2a"}[case["cp_mode"]]
        expect("cp_mode", model.cp_comm_type, kind)
    expect("recompute", model.recompute_granularity or "none", case["recompute"])
    if case["recompute"] == "selective":
        expect("recomputed", sorted(model.recompute_modules), ["layernorm", "moe_act"])
    pp, vpp = case.numbers("pp", "vpp")
    if pp > 1:
        layers = []
        for stage in range(pp * vpp):
            groups.set_pipeline_model_parallel_rank(stage % pp)
            layers.append(block.get_num_layers_to_build(model, stage // pp if vpp > 1 else None))
        expect("stages", tuple(layers), case.stages)
    if vpp > 1:
        sizes = range(pp, case.micro_batches + 1)
        least = next(size for size in sizes if case.micro_batches % size == 0)
        expect("micro-batches in a round", model.microbatch_group_size_per_vp_stage, least)


def check_state(case: Case, config: Any) -> None:
    ddp = config.ddp
    stages = {"optim_grads": 2, "optim_grads_params": 3}
    zero = stages[ddp.data_parallel_sharding_strategy] if ddp.use_megatron_fsdp else 0
    if case.ranks > 1:
        expect("zero", zero or int(ddp.use_distributed_optimizer), case.number("zero"))
    offloaded = config.optimizer.optimizer_cpu_offload * config.optimizer.optimizer_offload_fraction
    expect("offload", offloaded, case["offload"] == "optimizer")
    precision = config.model.transformer.params_dtype
    expect("precision", precision, DTYPES[case["precision"]])
    if ddp.use_megatron_fsdp:
        accumulated = ddp.megatron_fsdp_main_grads_dtype or precision
        summed = ddp.megatron_fsdp_grad_comm_dtype or accumulated
    else:
        summed = torch.float32 if ddp.grad_reduce_in_fp32 else precision
        widened = "all" in ddp.param_name_patterns_for_fp32_local_accumulation
        accumulated = torch.float32 if widened else summed
    expect("the type in which micro-batches add up", accumulated, torch.float32)
    expect("reduce_dtype", summed, DTYPES[case["reduce_dtype"]])


def check(case: Case, rank: Rank) -> None:
    # It asserts one value with tp or cp before Blackwell, and any other with FSDP.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1" if case.number("zero") < 2 else "8"
    sys.argv = ["pretrain_gpt.py", *users_flags(case.model), *shlex.split(rank.file.read_text())]
    hopper = mock.Mock(major=9, minor=0)
    with (
        mock.patch("torch.cuda.get_device_properties", return_value=hopper),
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
    ):
        parsed = arguments.parse_and_validate_args()
        config = configs.pretrain_cfg_container_from_args(
            parsed, configs.gpt_config_from_args(parsed)
        )
        config.validate()
    model = config.model.transformer
    check_groups(case, model, config.ddp)
    check_layers(case, model)
    check_state(case, config)
    train = config.train
    batches.init_num_microbatches_calculator(
        rank=0,
        global_batch_size=train.global_batch_size,
        micro_batch_size=train.micro_batch_size,
        data_parallel_size=groups.get_data_parallel_world_size(),
    )
    expect("batch", batches.get_current_global_batch_size(), case.batch)
    expect("micro-batch", batches.get_micro_batch_size(), case.micro_batch)
    expect("micro-batches", batches.get_num_microbatches(), case.micro_batches)
