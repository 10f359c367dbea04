"""Models of PaddleSeg, PaddleClas, PaddleGAN and PaddleVideo, and paddle.vision's."""

import importlib
import inspect
from functools import partial
from typing import Any

import paddle

from reference.paddle_families.family import MODELS, Model, load


def add(name: str, make: Any, shape: list[int], any_size: bool = False) -> None:
    MODELS[name] = Model(make, {"x": shape}, any_size=any_size)


def segmenter(model: str, backbone: str, backbone_settings: dict[str, Any], **settings: Any) -> Any:
    models = importlib.import_module("paddleseg.models")
    if backbone:
        settings["backbone"] = getattr(models.backbones, backbone)(**backbone_settings)
    network = getattr(models, model)(num_classes=4, **settings)

    class Exported(paddle.nn.Layer):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: Any) -> Any:
            return paddle.nn.functional.softmax(self.network(x)[0], axis=1)

    return Exported()


SEGMENTERS = {
    "pp_liteseg": partial(segmenter, "PPLiteSeg", "STDC1", {}),
    "deeplabv3p": partial(segmenter, "DeepLabV3P", "ResNet18_vd", {}, backbone_indices=(0, 3)),
    "ocrnet": partial(segmenter, "OCRNet", "HRNet_W18_Small_V1", {}, backbone_indices=[0]),
    "bisenet": partial(segmenter, "BiSeNetV2", "", {}),
    "segformer": partial(segmenter, "SegFormer", "MixVisionTransformer_B0", {}, embedding_dim=32),
    "sfnet": partial(segmenter, "SFNet", "ResNet18_vd", {}, backbone_indices=[0, 1, 2, 3]),
    "enet": partial(segmenter, "ENet", "", {}),
}
if paddle.framework.use_pir_api():
    # It divides floats by integers, which Paddle 3 refuses.
    del SEGMENTERS["sfnet"]
for name, make in SEGMENTERS.items():
    add(name, make, [2, 3, 64, 96], any_size=name != "enet")


def construct(module: str, inside: str, constructor: str, *arguments: Any, **settings: Any) -> Any:
    return getattr(load(module, inside), constructor)(*arguments, **settings)


def classifier(name: str) -> Any:
    load("paddleclas.ppcls.utils")
    return construct("paddleclas.ppcls.arch.backbone", "", name, class_num=10)


for name in ("PPLCNetV2_base", "PPHGNetV2_B0", "EfficientNetB0", "GhostNet_x0_5", "MobileViT_XXS"):
    add(name.lower(), partial(classifier, name), [2, 3, 64, 64])
for name in ("SwinTransformer_tiny_patch4_window7_224", "DeiT_tiny_patch16_224"):
    add(name.split("_")[0].lower(), partial(classifier, name), [1, 3, 224, 224])


def generator(module: str, *arguments: Any, **settings: Any) -> Any:
    return construct(f"ppgan.models.generators.{module}", "", *arguments, **settings)


add("esrgan", partial(generator, "rrdb_net", "RRDBNet", 3, 3, 16, 1), [1, 3, 12, 16], True)
add("lesrcnn", partial(generator, "lesrcnn", "LESRCNNGenerator"), [1, 3, 12, 16], True)
add(
    "mprnet",
    partial(
        generator, "mpr", "MPRNet", n_feat=8, scale_unetfeats=4, scale_orsnetfeats=4, num_cab=1
    ),
    [1, 3, 32, 32],
)
add(
    "cyclegan",
    partial(generator, "resnet", "ResnetGenerator", 3, 3, 8, n_blocks=2),
    [2, 3, 32, 32],
    True,
)
add(
    "edvr",
    partial(generator, "edvr", "EDVRNet", nf=16, groups=2, front_RBs=1, back_RBs=1),
    [1, 5, 3, 16, 16],
)
MODELS["edvr"].fixed_batch = True


def video(module: str, *arguments: Any, **settings: Any) -> Any:
    return construct(f"paddlevideo.modeling.backbones.{module}", "ppvideo", *arguments, **settings)


add("pp_tsm", partial(video, "resnet_tweaks_tsm", "ResNetTweaksTSM", 18, num_seg=4), [8, 3, 32, 32])
add(
    "slow_only",
    partial(
        video,
        "resnet3d_slowonly",
        "ResNet3dSlowOnly",
        depth=50,
        base_channels=4,
        stage_blocks=(1, 1, 1, 1),
    ),
    [1, 3, 4, 32, 32],
)
add("st_gcn", partial(video, "stgcn", "STGCN"), [1, 2, 12, 25, 1])

for name in paddle.vision.models.__all__:
    make = getattr(paddle.vision.models, name)
    if name == "LeNet":
        add("vision.LeNet", make, [2, 1, 28, 28])
    elif inspect.isfunction(make):
        size = 299 if "inception" in name else 224 if name in ("googlenet", "alexnet") else 64
        add(f"vision.{name}", make, [2, 3, size, size])
