"""Holds one workload in PyTorch, and times as many steps as each line of its input asks for."""

import argparse
import itertools
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import torch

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


def data_parallel(parameters: Parameters, loss_of: Loss, arguments: argparse.Namespace) -> Loss:
    """Wraps the loss in DistributedDataParallel, over Gloo on the loopback interface."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Gloo's all-reduce is faster under this policy when its threads share the ranks' cores.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    torch.distributed.init_process_group(
        "gloo", f"file://{arguments.rendezvous}", world_size=arguments.ranks, rank=arguments.rank
    )
    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList(parameters.values())
    module.forward = lambda x, y: loss_of(parameters, x, y)
    replica = torch.nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, static_graph=True
    )
    return lambda _, x, y: replica(x, y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=lambda text: Sizes(**json.loads(text)))
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--rendezvous", help="a new file, the same for all ranks")
    arguments = parser.parse_args()
    sizes = replace(arguments.sizes, batch_size=arguments.sizes.batch_size // arguments.ranks)
    torch.set_num_threads(arguments.threads)
    torch.set_default_device(arguments.device)

    parameters = {name: torch.nn.Parameter(p) for name, p in make_parameters(sizes).items()}
    optimizer = torch.optim.AdamW(decay_groups(parameters, 0.01), lr=1e-3, fused=True)
    loss_of = make_loss(sizes)
    if arguments.compile:
        # A graph break would slow PyTorch down unnoticed, so it is an error.
        loss_of = torch.compile(loss_of, fullgraph=True)
    if arguments.ranks > 1:
        loss_of = data_parallel(parameters, loss_of, arguments)
    # Made beforehand, so PyTorch's steps include no data loading, as ours do.
    if sizes.model == "mlp":
        data = torch.rand(8, 2, sizes.batch_size, sizes.dimension) * 2 - 1
    else:
        data = torch.randint(sizes.vocab_size, (64, 2, sizes.batch_size, sizes.seq_len))
    batches = itertools.cycle([(x.clone(), y.clone()) for x, y in data])
    del data
    # A default device sends every call through Python, and breaks compiled graphs.
    torch.set_default_device(None)

    def step() -> None:
        loss_of(parameters, *next(batches)).backward()
        optimizer.step()
        optimizer.zero_grad()

    time_steps = time_on_gpu if arguments.device == "cuda" else time_on_cpu
    for line in sys.stdin:
        seconds = time_steps(step, int(line))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        answer = {"step_seconds": seconds, "host_peak_bytes": peak, "version": torch.__version__}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
