"""DeepSpeed's engine, on its CPU accelerator."""

import json
import os
from typing import Any

import deepspeed
from deepspeed.utils import groups

from reference.exports import torch_training as training
from reference.exports.case import MIXTRAL, ODD_TIED_LLAMA, STEPS, Case, Rank, expect, expect_losses

FILE = "deepspeed_config.json"
CASES = [
    Case("dp=2,micro_batch=2"),
    Case("dp=1,precision=bf16,micro_batch=2"),
    Case("dp=2,zero=1,precision=bf16,reduce_dtype=bf16,micro_batch=2"),
    Case("dp=2,zero=2,precision=fp16,micro_batch=1"),
    Case("dp=2,zero=2,precision=bf16,offload=optimizer"),
    Case("dp=2,zero=3,precision=bf16"),
    Case("dp=2,zero=3,offload=all,micro_batch=2"),
    Case("tp=2,micro_batch=4"),
    Case("tp=2", ODD_TIED_LLAMA),
    Case("dp=2,tp=2,zero=1,precision=bf16"),
    Case("dp=2,tp=2,zero=3"),
    Case("dp=2,ep=2,zero=1,micro_batch=2", MIXTRAL),
    Case("dp=2,ep=2,zero=3", MIXTRAL),
    Case("dp=2,ep=2", MIXTRAL),
]


def processes(case: Case) -> int:
    return case.ranks


def check_engine(case: Case, engine: Any) -> None:
    expect("dp", engine.dp_world_size, case.number("dp"))
    expect("micro-batch", engine.train_micro_batch_size_per_gpu(), case.micro_batch)
    expect("micro-batches", engine.gradient_accumulation_steps(), case.micro_batches)
    if engine.dp_world_size > 1:
        expect("zero", engine.zero_optimization_stage(), case.number("zero"))
    expect("precision", engine.get_data_types()[0], training.DTYPES[case["precision"]])
    expect("reduce_dtype", engine.communication_data_type, training.DTYPES[case["reduce_dtype"]])
    offloaded = [
        engine.zero_offload_optimizer() is not None,
        engine.zero_offload_param() is not None,
    ]
    expect("offload", offloaded, [case["offload"] != "none", case["offload"] == "all"])

    def rows(weight: Any) -> int:
        return int(getattr(weight, "ds_shape", weight.shape)[0])

    model, tp = engine.module.model, case.number("tp")
    expect(
        "queries", rows(model.layers[0].self_attn.q_proj.weight), case.model["hidden_size"] // tp
    )
    for weight in (model.embed_tokens.weight, engine.module.lm_head.weight):
        expect("shards of the vocabulary", round(case.model["vocab_size"] / rows(weight)), tp)
    if "num_local_experts" in case.model:
        held = case.model["num_local_experts"] // case.number("ep")
        expect("experts", rows(next(model.layers[0].mlp.experts.parameters())), held)


def check(case: Case, rank: Rank) -> None:
    # DeepSpeed would otherwise compile a shared-memory transport to use in place of Gloo.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # PyTorch has fp16 on any CPU, if slowly.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    os.environ["LOCAL_SIZE"] = str(case.ranks)
    serial = training.serial_losses(case)
    training.join(case, rank)
    config = json.loads(rank.file.read_text())
    # These belong to the user's part of the configuration.
    config["zero_force_ds_cpu_optimizer"] = False
    config["optimizer"] = {
        "type": "Adam",
        "params": training.ADAM | {"torch_adam": True, "adam_w_mode": False},
    }
    config["gradient_clipping"] = 0
    config["fp16"]["initial_scale_power"] = 8
    model = training.make_model(case)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=list(model.parameters()), config=config
    )
    check_engine(case, engine)

    share = training.make_tokens(case).chunk(engine.dp_world_size)[groups._get_data_parallel_rank()]
    losses = []
    for _ in range(STEPS):
        parts = []
        for tokens in share.split(engine.train_micro_batch_size_per_gpu()):
            loss = engine(input_ids=tokens, labels=tokens).loss
            parts.append(loss.item())
            engine.backward(loss)
            engine.step()
        losses.append(training.mean_over_ranks(parts))
    expect("updates", engine.global_steps, STEPS)
    expect_losses(case, losses, serial)
