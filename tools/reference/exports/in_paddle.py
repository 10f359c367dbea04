"""Paddle's Fleet, in dynamic graph mode."""

import json
import os
import socket
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.distributed import fleet

from reference.exports.case import STEPS, Case, Rank, expect, expect_losses

FILE = "paddle_strategy.json"
CASES = [
    Case("dp=2"),
    Case("dp=2,zero=1"),
    Case("dp=4,zero=1,dp_shard=2", trains=False),
    # Its tensor and pipeline parallelism refuse the CPU.
    Case("tp=2", trains=False),
    Case("dp=2,tp=2,pp=2,zero=1,micro_batch=2", trains=False),
]
WIDTH = 16


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def processes(case: Case) -> int:
    """Also chooses where they meet, before they are forked."""
    endpoints = [f"127.0.0.1:{port}" for port in free_ports(case.ranks)]
    os.environ["PADDLE_TRAINER_ENDPOINTS"] = ",".join(endpoints)
    return case.ranks


def join(case: Case, rank: Rank) -> Any:
    endpoints = os.environ["PADDLE_TRAINER_ENDPOINTS"].split(",")
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank.index),
        PADDLE_TRAINERS_NUM=str(case.ranks),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank.index],
        PADDLE_MASTER=endpoints[0],
        PADDLE_DISTRI_BACKEND="gloo",
    )
    del os.environ["MASTER_ADDR"]
    strategy = fleet.DistributedStrategy()
    for key, value in json.loads(rank.file.read_text()).items():
        # This raises for a key that it does not have.
        setattr(strategy, key, value)
    with ExitStack() as stack:
        # Its Gloo backend cannot connect groups that are only some of the ranks.
        if case.ranks > 2:
            stack.enter_context(mock.patch("paddle.distributed.new_group"))
            stack.enter_context(mock.patch("paddle.distributed.all_reduce"))
        fleet.init(is_collective=True, strategy=strategy)
    # The others meet at rank 0, which must not leave before they have.
    paddle.distributed.barrier()
    return strategy


def make_model() -> Any:
    layers = [paddle.nn.Linear(WIDTH, WIDTH, bias_attr=False) for _ in range(2)]
    random = np.random.default_rng(0)
    for layer in layers:
        layer.weight.set_value(random.normal(0, 0.3, (WIDTH, WIDTH)).astype("float32"))
    return paddle.nn.Sequential(*layers)


def train(model: Any, optimizer: Any, samples: Any) -> list[float]:
    inputs = paddle.to_tensor(samples)
    losses = []
    for _ in range(STEPS):
        loss = paddle.nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


def check(case: Case, rank: Rank) -> None:
    samples = np.random.default_rng(1).normal(size=(case.batch, WIDTH)).astype("float32")
    model = make_model()
    serial = train(model, paddle.optimizer.SGD(0.1, model.parameters()), samples)

    strategy = join(case, rank)
    groups = fleet.get_hybrid_communicate_group()
    shards = groups.get_sharding_parallel_world_size()
    replicas = groups.get_data_parallel_world_size() * shards
    tp, pp = groups.get_model_parallel_world_size(), groups.get_pipe_parallel_world_size()
    expect("dp, tp and pp", [replicas, tp, pp], case.numbers("dp", "tp", "pp"))
    expect("shards", shards, case.sharded_replicas)
    if pp > 1:
        pipeline = strategy.pipeline_configs
        expect("micro-batch", pipeline["micro_batch_size"], case.micro_batch)
        expect("micro-batches", pipeline["accumulate_steps"], case.micro_batches)
    if not case.trains:
        return

    model = make_model()
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(0.1, model.parameters()))
    replica = groups.get_data_parallel_rank() * shards + groups.get_sharding_parallel_rank()
    losses = train(fleet.distributed_model(model), optimizer, np.split(samples, replicas)[replica])
    total = paddle.to_tensor(losses)
    paddle.distributed.all_reduce(total)
    expect_losses(case, (total / case.ranks).tolist(), serial)
