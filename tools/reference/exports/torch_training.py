"""The model, the data and the serial run that the frameworks on PyTorch share."""

from typing import Any

import torch
import transformers
import transformers.models.llama.modeling_llama
import transformers.models.mixtral.modeling_mixtral

from reference.exports.case import SEQUENCE, STEPS, Case, Rank

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# With so large an epsilon the update follows the gradient's scale, and shows a wrong one.
ADAM = {"lr": 0.1, "eps": 1.0}


def join(case: Case, rank: Rank) -> None:
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{rank.folder}/store", rank=rank.index, world_size=case.ranks
    )


def make_model(case: Case) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**case.model, use_cache=False)
    return transformers.AutoModelForCausalLM.from_config(config)


def make_optimizer(model: Any) -> Any:
    return torch.optim.Adam(model.parameters(), **ADAM)


def make_tokens(case: Case) -> Any:
    """One global batch, which every step trains on."""
    generator = torch.Generator().manual_seed(1)
    return torch.randint(16, (case.batch, SEQUENCE), generator=generator)


def serial_losses(case: Case) -> list[float]:
    model, tokens = make_model(case), make_tokens(case)
    optimizer = make_optimizer(model)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def mean_over_ranks(losses: list[float]) -> float:
    total = torch.tensor(sum(losses) / len(losses))
    torch.distributed.all_reduce(total)
    return float(total / torch.distributed.get_world_size())
