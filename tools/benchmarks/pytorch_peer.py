"""Holds one workload in PyTorch, and times as many steps as each line of its input asks for."""

import argparse
import itertools
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import torch

from benchmarks.pytorch_llama import make_llama
from benchmarks.pytorch_resnet import make_resnet50
from reference.pytorch_models import Loss, Parameters, decay_groups, make_loss, make_parameters
from reference.sizes import Sizes


def time_on_cpu(step: Callable[[], None], count: int) -> list[float]:
    ends = [time.perf_counter()]
    for _ in range(count):
        step()
        ends.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(ends)]


def time_on_gpu(step: Callable[[], None], count: int) -> list[float]:
    """With events, as ours are, so that the host can run ahead."""
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    ends[0].record()
    for end in ends[1:]:
        step()
        end.record()
    torch.cuda.synchronize()
    # Shakedown takes its turn on the same GPU.
    torch.cuda.empty_cache()
    return [start.elapsed_time(end) / 1e3 for start, end in itertools.pairwise(ends)]


def join_ranks(arguments: argparse.Namespace) -> None:
    """Over Gloo on the loopback interface."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Gloo's all-reduce is faster under this policy when its threads share the ranks' cores.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    torch.distributed.init_process_group(
        "gloo", f"file://{arguments.rendezvous}", world_size=arguments.ranks, rank=arguments.rank
    )


def data_parallel(parameters: Parameters, loss_of: Loss, arguments: argparse.Namespace) -> Loss:
    """Wraps the loss in DDP or FSDP. FSDP replaces the parameters, and is at its fastest with all
    of them in one group that stays whole for a step.
    """
    join_ranks(arguments)
    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList(parameters.values())
    names = list(parameters)
    module.forward = lambda x, y: loss_of(dict(zip(names, module.weights, strict=True)), x, y)
    if arguments.shard:
        # Here, since importing it would lengthen the whole trial of a peer that does not use it.
        from torch.distributed.fsdp import fully_shard

        mesh = torch.distributed.init_device_mesh("cpu", (arguments.ranks,))
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
        parameters.update(zip(names, module.weights, strict=True))
        return lambda _, x, y: module(x, y)
    replica = torch.nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, static_graph=True
    )
    return lambda _, x, y: replica(x, y)


def make_batches(sizes: Sizes) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Made beforehand, so PyTorch's steps include no data loading, unlike ours."""
    if sizes.model == "resnet50":
        images = torch.rand(sizes.batch_size, 3, 224, 224).to(memory_format=torch.channels_last)
        return [(images, torch.randint(1000, (sizes.batch_size,)))]
    if sizes.model == "mlp":
        data = torch.rand(8, 2, sizes.batch_size, sizes.dimension) * 2 - 1
    else:
        data = torch.randint(sizes.vocab_size, (64, 2, sizes.batch_size, sizes.seq_len))
    return [(x.clone(), y.clone()) for x, y in data]


def make_model_parallel_step(sizes: Sizes, arguments: argparse.Namespace) -> Callable[[], None]:
    # Here, for the same reason as FSDP's import.
    from benchmarks.pytorch_layouts import pipelined, sequence_parallel

    join_ranks(arguments)
    torch.manual_seed(0)
    batches = itertools.cycle(make_batches(sizes))
    model, backward = (
        pipelined(sizes, arguments.micro_batch, arguments.compile)
        if arguments.layout == "pp"
        else sequence_parallel(sizes, arguments.ranks, arguments.compile)
    )
    groups = decay_groups(dict(model.named_parameters()), 0.01)
    optimizer = torch.optim.AdamW(groups, lr=1e-3, fused=True)

    def step() -> None:
        backward(*next(batches))
        optimizer.step()
        optimizer.zero_grad()

    return step


def make_step(sizes: Sizes, arguments: argparse.Namespace) -> Callable[[], None]:
    torch.set_default_device(arguments.device)
    loss_of: Loss
    if sizes.model == "resnet50":
        model = make_resnet50()
        parameters = dict(model.named_parameters())

        def loss_of(_: Parameters, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(model(x), y)
    elif sizes.model == "llama":
        parameters, loss_of = make_llama(sizes)
    else:
        parameters = {name: torch.nn.Parameter(p) for name, p in make_parameters(sizes).items()}
        loss_of = make_loss(sizes)
    if arguments.compile:
        # A graph break would slow PyTorch down unnoticed, so it is an error. Experts need one
        # to read their loads.
        loss_of = torch.compile(loss_of, fullgraph=not sizes.experts)
    if arguments.ranks > 1:
        loss_of = data_parallel(parameters, loss_of, arguments)
    if sizes.model == "resnet50":
        optimizer = torch.optim.SGD(parameters.values(), 0.1, 0.9, weight_decay=1e-4, fused=True)
    else:
        optimizer = torch.optim.AdamW(decay_groups(parameters, 0.01), lr=1e-3, fused=True)
    batches = itertools.cycle(make_batches(sizes))
    # A default device sends every call through Python, and breaks compiled graphs.
    torch.set_default_device(None)
    precision = (
        torch.autocast(arguments.device, torch.bfloat16) if arguments.bf16 else nullcontext()
    )

    def step() -> None:
        with precision:
            loss = loss_of(parameters, *next(batches))
        loss.backward()
        if arguments.clip:
            torch.nn.utils.clip_grad_norm_(parameters.values(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=lambda text: Sizes(**json.loads(text)))
    parser.add_argument("--threads", type=int, required=True)
    for switch in ("--compile", "--shard", "--clip", "--bf16"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("--layout", choices=("dp", "sp", "pp"), default="dp")
    parser.add_argument("--micro_batch", type=int, help="of a pipeline")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rank", type=int, default=int(os.environ.get("RANK", 0)))
    parser.add_argument("--rendezvous", help="a new file, the same for all ranks")
    parser.add_argument("--steps", help="run so many and exit; only rank 0 then answers")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.layout == "dp":
        share = arguments.sizes.batch_size // arguments.ranks
        step = make_step(replace(arguments.sizes, batch_size=share), arguments)
    else:
        step = make_model_parallel_step(arguments.sizes, arguments)
    time_steps = time_on_gpu if arguments.device == "cuda" else time_on_cpu
    for line in [arguments.steps] if arguments.steps else sys.stdin:
        seconds = time_steps(step, int(line))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        answer = {"step_seconds": seconds, "host_peak_bytes": peak, "version": torch.__version__}
        if not arguments.steps or arguments.rank == 0:
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
