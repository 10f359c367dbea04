"""torchtitan's loader and trainer, on its own small models.

It is written for GPUs and PyTorch 2.15. The device's statistics and the attention kernel are
replaced here. Its use of FSDP needs more than PyTorch 2.13 has, so that step is left out, and only
the cases train in which FSDP has nothing to do: one replica, in fp32.
"""

import importlib
import runpy
import sys
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed.pipelining
from torch.nn.attention import flex_attention

from reference.exports import torch_training as training
from reference.exports.case import MIXTRAL, SEQUENCE, STEPS, WORDY_LLAMA, Case, Rank, expect

for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(torch.distributed.pipelining).setdefault(name, None)
vars(torch._C).setdefault("_set_storage_data_ptr_access_error_msg", lambda *_: None)
vars(torch.distributed).setdefault("set_timeout", lambda *_: None)
device = importlib.import_module("torchtitan.tools.utils")
vars(device).update(device_type="cpu", device_module=mock.MagicMock())
device.device_module.device_count.return_value = 1
device.device_module.current_device.return_value = 0
device.device_module.get_device_name.return_value = "CPU"
device.device_module.get_device_properties.return_value.total_memory = 1 << 30
device.device_module.memory_stats.return_value = {}
decoder = importlib.import_module("torchtitan.models.common.decoder")
attention = importlib.import_module("torchtitan.models.common.attention.attention")
data = importlib.import_module("torchtitan.components.data.types")
loader = importlib.import_module("torchtitan.config.loader")
llama3 = importlib.import_module("torchtitan_recipes.tests.models.llama3")
qwen3 = importlib.import_module("torchtitan_recipes.tests.models.qwen3")

FILE = "torchtitan_config.py"
Accepted = partial(Case, trains=False)
CASES = [
    Case("tp=2,micro_batch=4,recompute=selective"),
    Case("tp=2,sp=1,recompute=full"),
    Accepted("dp=2,micro_batch=2"),
    Accepted("dp=2,zero=1,micro_batch=2"),
    Accepted("dp=2,zero=2,precision=bf16,reduce_dtype=bf16"),
    Accepted("dp=4,zero=3,dp_shard=2,precision=bf16"),
    Accepted("dp=2,zero=3,offload=all"),
    Accepted("cp=2,zero=3"),
    Accepted("cp=2,cp_mode=ulysses,zero=3"),
    Accepted("dp=2,ep=2,zero=3", MIXTRAL),
    Accepted("dp=2,pp=2,zero=1,micro_batch=2", WORDY_LLAMA, stages=(4, 2)),
    Accepted("pp=2,schedule=interleaved,vpp=2,micro_batch=2", WORDY_LLAMA, stages=(2, 2, 2, 0)),
    Accepted("pp=2,schedule=zero_bubble,micro_batch=2", stages=(3, 3)),
]
SCHEDULES = {
    "1f1b": "Schedule1F1B",
    "interleaved": "ScheduleInterleaved1F1B",
    "zero_bubble": "ScheduleInterleavedZeroBubble",
}


def processes(case: Case) -> int:
    return case.ranks


def plain_attention(q: Any, k: Any, v: Any, *, block_mask: Any, scale: Any, **_: Any) -> Any:
    mask = flex_attention.create_mask(block_mask.mask_mod, 1, 1, q.shape[2], k.shape[2], "cpu")
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, mask, scale=scale, enable_gqa=True), None


def take_newer_arguments(schedule: Any) -> None:
    """These tune transfers and FSDP, and do not change the order of the passes."""
    construct = schedule.__init__
    newer = (
        "max_active_stages",
        "unshard_lookahead",
        "defer_reduce_grad_wait",
        "max_outstanding_sends",
    )

    def without_them(*arguments: Any, **named: Any) -> None:
        construct(*arguments, **{key: named[key] for key in named if key not in newer})

    schedule.__init__ = without_them


def load(case: Case, rank: Rank) -> Any:
    """A user's recipe, as the export says to write it."""
    export = runpy.run_path(str(rank.file))

    def tuned() -> Any:
        recipe = qwen3.qwen3_moe_debug if case.model is MIXTRAL else llama3.llama3_debugmodel
        config = recipe(export["SEQ_LEN"], parallelism=export["parallelism"](), attn_backend="flex")
        del config.model.layers[case.model["num_hidden_layers"] :]
        config.model.local_compile_regions = []
        config.training.steps = STEPS
        return export["apply"](config)

    with mock.patch.dict(sys.modules, recipes=SimpleNamespace(tuned=tuned)):
        return loader.ConfigLoader().load(["--module", "recipes", "--config", "tuned"])


class Batches:
    """Gives a replica its share of the same global batch in every step."""

    def __init__(self, case: Case, **asked: Any) -> None:
        expect("replicas", asked["dp_world_size"], case.number("dp"))
        expect("micro-batch", asked["num_tokens_per_microbatch"], case.micro_batch * SEQUENCE)
        self.parts = training.make_tokens(case).chunk(case.number("dp"))[asked["dp_rank"]]
        self.case = case
        self.given = 0

    def __iter__(self) -> Iterator[Any]:
        while True:
            for part in self.parts.split(self.case.micro_batch):
                self.given += 1
                tokens = part.flatten()
                yield data.TokenizedTrainingMicrobatch(
                    input=tokens,
                    labels=part.roll(-1, 1).flatten(),
                    positions=torch.arange(len(tokens)) % SEQUENCE,
                    padding_mask=torch.zeros(len(tokens), dtype=torch.bool),
                    loss_token_counts=torch.tensor(len(tokens)),
                    routing_token_counts=torch.tensor([len(tokens)]),
                )

    def close(self) -> None:
        pass


def check_settings(case: Case, config: Any) -> None:
    layout, settings = config.parallelism, config.training
    expect("sp", layout.enable_sequence_parallel, case["sp"] == "1")
    expect("zero=3", layout.fsdp_reshard_after_forward == "always", case["zero"] == "3")
    expect("whole gradients", layout.fsdp_defer_gradient_reduction, case.number("zero") < 2)
    expect("offload", settings.enable_cpu_offload, case["offload"] == "all")
    types = [
        getattr(torch, settings.mixed_precision_param),
        getattr(torch, settings.mixed_precision_reduce),
    ]
    expect("types", types, [training.DTYPES[case[key]] for key in ("precision", "reduce_dtype")])
    remat = config.activation_remat
    kept = None if remat is None else remat.save_regions
    expect("recompute", kept, {"none": None, "selective": ["*"], "full": []}[case["recompute"]])


def check_trainer(case: Case, rank: Rank, trainer: Any) -> None:
    engine = trainer.engine
    mesh = engine.parallelism_context
    degrees = [mesh.dp_replicate * mesh.dp_shard, mesh.tp, mesh.cp, mesh.ep, mesh.pp]
    expect("degrees", degrees, case.numbers("dp", "tp", "cp", "ep", "pp"))
    expect("dp_shard", mesh.dp_shard, case.sharded_replicas)
    count = trainer.gradient_accumulation_steps * trainer.num_pp_microbatches
    expect("micro-batches", count, case.micro_batches)
    if mesh.cp > 1:
        kernel = type(engine.model_parts[0].layers["0"].attention.inner_attention).__name__
        expect("cp_mode", kernel.startswith("Ulysses"), case["cp_mode"] == "ulysses")
    if mesh.pp > 1:
        expect("schedule", type(engine.pp_schedule).__name__, SCHEDULES[case["schedule"]])
        mine = case.stages[mesh.get_mesh("pp").get_local_rank() :: mesh.pp]
        expect("stages", tuple(len(part.layers) for part in engine.model_parts), mine)


def check(case: Case, rank: Rank) -> None:
    training.join(case, rank)
    attention.FlexInnerAttention.compiled_flex_attn = staticmethod(plain_attention)
    take_newer_arguments(getattr(torch.distributed.pipelining, SCHEDULES[case["schedule"]]))
    config = load(case, rank)
    check_settings(case, config)
    with (
        mock.patch.object(decoder.Decoder, "_apply_fsdp"),
        mock.patch.object(type(config.tokenizer), "build"),
        mock.patch.object(
            type(config.dataloader), "build", lambda _, **asked: Batches(case, **asked)
        ),
    ):
        trainer = config.build()
    check_trainer(case, rank, trainer)
    if not case.trains:
        return
    for method in dir(torch.distributed.fsdp.FSDPModule):
        if not hasattr(torch.nn.Module, method):
            setattr(trainer.engine.model_parts[0], method, mock.Mock())
    with mock.patch.object(trainer.metrics_processor, "log") as log:
        trainer.train()
    expect("micro-batches taken", trainer.dataloader.given, STEPS * case.micro_batches)
    losses = [call.args[1] for call in log.call_args_list]
    expect("steps", len(losses), STEPS)
    if trainer.engine.pp_has_last_stage and not 0 < losses[1] < losses[0]:
        raise AssertionError(f"the loss did not fall: {losses}")
