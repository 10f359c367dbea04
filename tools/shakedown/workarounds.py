"""Changes a module so that `torch.export` can trace it, and then changes it back.

Each workaround removes something that cannot be traced, and leaves the loss as it was. Most are
for transformers' models, at any depth in the module.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from .errors import ExportError

MISSING = object()


class NeverDrop:
    """Stands for a LayerDrop rate of 0, which a random tensor is compared with in an `if`."""

    def __gt__(self, other: object) -> bool:
        return False

    def __lt__(self, other: object) -> bool:
        return True


class Patches(ExitStack):
    """Writes to `vars()`, since a transformers configuration validates what is assigned to it."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        attributes = vars(owner)
        if (old := attributes.get(name, MISSING)) is MISSING:
            self.callback(attributes.pop, name)
        else:
            self.callback(attributes.__setitem__, name, old)
        attributes[name] = value

    def restore_later(self, attributes: dict[str, Any]) -> None:
        self.callback(attributes.update, dict(attributes))
        self.callback(attributes.clear)


def patch_config(patches: Patches, config: Any) -> None:
    # A key-value cache cannot be an output of the graph.
    patches.set(config, "use_cache", False)
    # FlashAttention and FlexAttention are opaque kernels. Only eager attention caps the scores.
    if (config._attn_implementation or "eager") not in ("eager", "sdpa"):
        caps_scores = getattr(config, "attn_logit_softcapping", None)
        patches.set(config, "_attn_implementation_internal", "eager" if caps_scores else "sdpa")
    # The eager mixture of experts loops over the experts that the data selects.
    if getattr(config, "_experts_implementation", None) == "eager":
        patches.set(config, "_experts_implementation_internal", "grouped_mm")


def patch_layerdrop(patches: Patches, owner: Any) -> None:
    rate = vars(owner).get("layerdrop")
    if isinstance(rate, int | float) and rate == 0:
        patches.set(owner, "layerdrop", NeverDrop())


def fix_rope_frequencies(patches: Patches, rotary: Any, inputs: Mapping[str, Any]) -> None:
    """`dynamic` and `longrope` choose their frequencies by the largest position, which is data.

    The length is fixed here, so the module chooses once and is then traced as plain RoPE.
    """
    import torch

    by_layer = isinstance(rotary.rope_type, dict)
    kinds = rotary.rope_type if by_layer else {None: rotary.rope_type}
    adaptive = [layer for layer, kind in kinds.items() if "dynamic" in kind or kind == "longrope"]
    if not adaptive:
        return
    tokens = inputs.get("input_ids", inputs.get("inputs_embeds"))
    if tokens is None or "position_ids" in inputs:
        raise ExportError(
            f"{kinds[adaptive[0]]} RoPE chooses its frequencies by the positions, so the inputs "
            "must have input_ids, and no position_ids"
        )
    length = tokens.shape[1]
    patches.restore_later(vars(rotary))
    patches.restore_later(rotary._buffers)
    # Some versions of transformers update the frequencies in place.
    rotary._buffers.update({name: x.clone() for name, x in rotary.named_buffers(recurse=False)})
    device = next(rotary.buffers()).device
    if device.type != "meta":
        for layer in adaptive:
            positions = torch.arange(length, device=device)[None]
            rotary(torch.zeros(1, device=device), positions, *[layer] * by_layer)
    rotary.rope_type = dict.fromkeys(kinds, "default") if by_layer else "default"

    def require_length(_module: Any, _arguments: Any, tables: Any) -> None:
        if tables[0].shape[-2] != length:
            raise ExportError(
                f"{kinds[adaptive[0]]} RoPE was fixed for the {length} positions of input_ids, but "
                f"the model gives it {tables[0].shape[-2]}; pass input_ids to the model whole"
            )

    patches.enter_context(rotary.register_forward_hook(require_length))


@contextmanager
def exportable(module: Any, inputs: Mapping[str, Any]) -> Iterator[None]:
    """A module in evaluation mode is put in training mode. Otherwise each part keeps its mode."""
    with Patches() as patches:
        for part in module.modules():
            patches.set(part, "training", part.training)
        if not module.training:
            module.train()
        for part in module.modules():
            config = vars(part).get("config")
            if not hasattr(config, "_attn_implementation"):
                continue
            patch_config(patches, config)
            patch_layerdrop(patches, config)
            if hasattr(part, "rope_type"):
                fix_rope_frequencies(patches, part, inputs)
        for part in module.modules():
            patch_layerdrop(patches, part)
            # The strategy's `recompute` key takes its place.
            if vars(part).get("gradient_checkpointing") is True:
                patches.set(part, "gradient_checkpointing", False)
        yield


def layerdrop_advice(module: Any) -> str:
    for part in module.modules():
        for owner in (part, getattr(part, "config", None)):
            rate = getattr(owner, "layerdrop", None)
            if part.training and isinstance(rate, float) and rate > 0:
                return (
                    f"{type(part).__name__} skips layers at random; set the LayerDrop rates in its "
                    "configuration to 0"
                )
    return ""
