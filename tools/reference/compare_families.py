"""Draws model families at random from transformers, timm and torchvision, and compares each.

A family that PyTorch cannot build at a small size, train or export is replaced by the next draw.
"""

import argparse
import random
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from transformers.models.auto import modeling_auto

from reference.archives import fault_in, save, train
from reference.compare_zoo import load_zoo

ZOO = load_zoo()
MOST_PARAMETERS = 60e6
IN_THE_ZOO = """llama qwen2 qwen3 mistral gemma2 gemma3_text phi3 gpt_neox gpt2 mixtral
qwen3_moe bert roberta distilbert modernbert t5 bart whisper vit clip resnet resnet18 resnet101
mobilenetv3 mobilenet_v3_large convnext convnext_base"""
TASKS = {
    "CausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "MaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "Seq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "ImageClassification": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
}
SMALL_SIZES = {
    2: """num_hidden_layers num_layers n_layer encoder_layers decoder_layers num_decoder_layers
        num_experts_per_tok""",
    4: """num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads
        num_experts num_local_experts n_routed_experts""",
    16: "head_dim d_kv rotary_dim",
    48: "intermediate_size moe_intermediate_size encoder_ffn_dim decoder_ffn_dim d_ff ffn_dim",
    64: "hidden_size d_model embedding_size",
    96: "vocab_size",
    0: "pad_token_id",
    1: "bos_token_id decoder_start_token_id eos_token_id",
}


def from_transformers(name: str, task: str) -> tuple[Any, dict[str, Any]]:
    defaults = transformers.AutoConfig.for_model(name)
    sizes = {key: size for size, keys in SMALL_SIZES.items() for key in keys.split()}
    known = defaults.to_dict().keys() | defaults.attribute_map.keys()
    settings = {key: size for key, size in sizes.items() if key in known}
    settings |= {
        key: 0.0
        for key, rate in defaults.to_dict().items()
        if "drop" in key and isinstance(rate, float)
    }
    config = transformers.AutoConfig.for_model(name, **settings)
    build = getattr(transformers, f"AutoModelFor{task}").from_config
    with torch.device("meta"):
        if sum(p.numel() for p in build(config).parameters()) > MOST_PARAMETERS:
            raise ValueError("too large")
    if task == "ImageClassification":
        side = getattr(config, "image_size", 64)
        inputs = {"pixel_values": torch.randn(2, 3, side, side), "labels": torch.tensor([0, 1])}
    else:
        inputs = ZOO.pairs() if task == "Seq2SeqLM" else ZOO.tokens(task == "MaskedLM")
    options = {"use_cache": False} if task in ("CausalLM", "Seq2SeqLM") else {}
    return ZOO.WithLoss(build(config), lambda m, **x: m(**x, **options).loss), inputs


def from_vision(library: str, name: str) -> tuple[Any, dict[str, Any]]:
    if library == "timm":
        names = timm.list_models(module=name)
        with torch.device("meta"):
            model = min(
                names[:8], key=lambda n: sum(p.numel() for p in timm.create_model(n).parameters())
            )
        network = timm.create_model(model, num_classes=10)
        side = network.default_cfg["input_size"][-1]
    else:
        network = torchvision.models.get_model(name, num_classes=10)
        side = 299 if name.startswith("inception") else 224
    if sum(p.numel() for p in network.parameters()) > MOST_PARAMETERS:
        raise ValueError("too large")
    module, inputs = ZOO.classifier(network, side)
    return module, {key: value[:2].clone() for key, value in inputs.items()}


def candidates(seed: int) -> list[tuple[str, str]]:
    """Half of them are from transformers."""
    numbers = random.Random(seed)
    vision = torchvision.models
    by_family = {
        vision.get_model_builder(n).__module__: n for n in reversed(vision.list_models(vision))
    }
    pools = [
        [(task, name) for task, names in TASKS.items() for name in names],
        [("timm", name) for name in timm.list_modules()]
        + [("torchvision", n) for n in by_family.values()],
    ]
    shuffled = [numbers.sample(pool, len(pool)) for pool in pools]
    drawn = [entry for pair in zip(*shuffled, strict=False) for entry in pair]
    return [entry for entry in drawn if entry[1] not in IN_THE_ZOO.split()]


def build(source: str, name: str) -> tuple[Any, dict[str, Any]]:
    """In evaluation mode, since the two sides draw different dropout masks."""
    torch.manual_seed(0)
    module, inputs = (
        from_transformers(name, source) if source in TASKS else from_vision(source, name)
    )
    return module.eval(), inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--only", nargs="+", help="families as SOURCE/NAME, in place of a draw")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    chosen = [tuple(entry.split("/")) for entry in arguments.only or []]
    faults = []
    for source, name in chosen or candidates(arguments.seed):
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "model.pt2")
            try:
                module, inputs = build(source, name)
                expected = train(module, inputs, 1)
                save(ZOO.export(module, inputs), inputs, archive)
            except Exception as error:
                print(
                    f"{source}/{name}: skipped, since PyTorch raised {type(error).__name__}",
                    flush=True,
                )
                continue
            faults.append(fault_in(arguments.shakedown, archive, expected, []))
        print(f"{source}/{name}: {faults[-1] or 'agrees'}", flush=True)
        if len(faults) == arguments.count:
            break
    print(f"Seed {arguments.seed}: {faults.count('')} of {len(faults)} families agree with PyTorch")
    sys.exit(1 if 10 * faults.count("") < 9 * len(faults) else 0)


if __name__ == "__main__":
    main()
