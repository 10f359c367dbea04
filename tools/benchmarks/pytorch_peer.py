"""Holds one workload in PyTorch, and times as many steps as each line of its input asks for."""

import argparse
import itertools
import json
import resource
import sys
import time

import torch

from reference.pytorch_models import decay_groups, make_loss, make_parameters
from reference.sizes import Sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=lambda text: Sizes(**json.loads(text)))
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    sizes = arguments.sizes
    torch.set_num_threads(arguments.threads)

    parameters = make_parameters(sizes)
    optimizer = torch.optim.AdamW(decay_groups(parameters, 0.01), lr=1e-3, fused=True)
    loss_of = torch.compile(make_loss(sizes)) if arguments.compile else make_loss(sizes)
    # Made beforehand, so PyTorch's steps include no data loading, as ours do.
    if sizes.model == "mlp":
        data = torch.rand(8, 2, sizes.batch_size, sizes.dimension) * 2 - 1
    else:
        data = torch.randint(sizes.vocab_size, (64, 2, sizes.batch_size, sizes.seq_len))
    batches = itertools.cycle([(x.clone(), y.clone()) for x, y in data])
    del data

    def timed_step() -> float:
        start = time.perf_counter()
        loss = loss_of(parameters, *next(batches))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - start

    for line in sys.stdin:
        seconds = [timed_step() for _ in range(int(line))]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        answer = {"step_seconds": seconds, "host_peak_bytes": peak, "version": torch.__version__}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
