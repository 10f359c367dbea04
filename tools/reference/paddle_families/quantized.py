"""A small classifier, quantized in each of the ways that PaddleSlim offers."""

import importlib
from functools import partial
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.quantization.observers import AbsmaxObserver

from reference.paddle_families.family import MODELS, Feeds, Model

SHAPES = {"x": [2, 3, 8, 8]}


def classifier() -> Any:
    layers = [nn.Conv2D(3, 4, 3), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=4), nn.Hardswish()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(16, 5))


def trained_with_fake_quantization(onnx_format: bool, weights: str, activations: str) -> Model:
    made = []

    def make() -> Any:
        config = {"weight_quantize_type": weights, "activation_quantize_type": activations}
        slim = importlib.import_module("paddleslim")
        made.append(slim.QAT({**config, "onnx_format": onnx_format}))
        layer = classifier()
        made[0].quantize(layer)
        layer(paddle.randn(SHAPES["x"]))
        return layer

    return Model(make, SHAPES, save=lambda *given: made[0].save_quantized_model(*given))


class Samples(paddle.io.Dataset):  # type: ignore[misc]
    def __init__(self, images: Any) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        return self.images[index]


def quantize_after_training(prefix: Path, feeds: Feeds, **settings: Any) -> None:
    x = paddle.static.data("x", [None, *SHAPES["x"][1:]])
    files = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}
    importlib.import_module("paddleslim.quant").quant_post_static(
        paddle.static.Executor(paddle.CPUPlace()),
        str(prefix.parent),
        str(prefix.parent),
        data_loader=paddle.io.DataLoader(Samples(feeds["x"]), [x], return_list=False, batch_size=2),
        algo="abs_max",
        **files,
        **{f"save_{name}": file for name, file in files.items()},
        **settings,
    )


def observed_and_converted() -> Any:
    """What paddle.quantization makes, which PaddleSlim's later releases build on."""
    observer = AbsmaxObserver()
    quantizer = paddle.quantization.PTQ(paddle.quantization.QuantConfig(observer, observer))
    layer = classifier()
    layer.eval()
    observed = quantizer.quantize(layer)
    observed(paddle.randn(SHAPES["x"]))
    return quantizer.convert(observed)


# Paddle 3.3's executor runs dequantize_linear with the kernel of quantize_linear.
MODELS["quantize_linear"] = Model(
    observed_and_converted, SHAPES, fixed_batch=True, eager_answer=True
)
# PaddleSlim rewrites a ProgramDesc, and has no release for PIR.
if not paddle.framework.use_pir_api():
    MOVING, CHANNELS = "moving_average_abs_max", "channel_wise_abs_max"
    MODELS["slim_qat"] = trained_with_fake_quantization(False, CHANNELS, MOVING)
    MODELS["slim_qat_abs_max"] = trained_with_fake_quantization(False, "abs_max", MOVING)
    MODELS["slim_qat_onnx"] = trained_with_fake_quantization(True, CHANNELS, MOVING)
    VARIANTS: dict[str, dict[str, Any]] = {
        "": {},
        "_per_tensor": {"weight_quantize_type": "abs_max", "activation_quantize_type": MOVING},
        "_onnx": {"onnx_format": True},
    }
    for suffix, settings in VARIANTS.items():
        after = partial(quantize_after_training, **settings)
        MODELS[f"slim_ptq{suffix}"] = Model(classifier, SHAPES, after_saving=after)
