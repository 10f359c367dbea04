"""PaddleDetection's detectors, each with its post-processing."""

import copy
import importlib
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from reference.paddle_families.family import MODELS, Model, load

Config = dict[str, Any]
CLASSES = 5


def call_pir_ops(ops: Any) -> None:
    """The last wheel appends these ops to a ProgramDesc. For PIR, later releases call these."""

    def multiclass_nms(boxes: Any, scores: Any, **given: Any) -> Any:
        names = ("score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized")
        settings = [given[name] for name in (*names, "nms_eta")]
        label = given.get("background_label", -1)
        out, index, count = paddle._C_ops.multiclass_nms3(
            boxes, scores, given.get("rois_num"), *settings, label
        )
        return out, count, index if given.get("return_index") else None

    ops.multiclass_nms = multiclass_nms
    for name in ("matrix_nms", "prior_box", "generate_proposals", "distribute_fpn_proposals"):
        setattr(ops, name, getattr(paddle.vision.ops, name))


def keep_one_dimension() -> None:
    """The last wheel expects x[i] to keep one dimension, as it did until Paddle 2.5.

    This imports its models from a copy in the current folder that slices, as later releases do.
    """
    slices = {
        r" = bbox_num\[i\]\n": " = bbox_num[i : i + 1]\n",
        r"id_start \+= bbox_num\[i\]": "id_start = id_start + bbox_num[i]",
        r"scale_factor\[i\]\[(\d)\]": r"scale_factor[i, \1 : \1 + 1]",
        r"((append\(|concat\(\[)paddle.shape\(\w+\))\[0\]": r"\1[0:1]",
        # Under PIR, the two branches of an `if` must give one data type.
        r"id_start = 0\n": "id_start = paddle.zeros([], 'int32')\n",
        # YOLOX does not use this input, and Paddle saves no model that has such a one.
        r"\bhead_outs, self.inputs\['im_shape'\]": "head_outs, None",
    }
    copy = shutil.copytree(
        Path(sys.modules["ppdet"].__path__[0]) / "modeling", "modeling", dirs_exist_ok=True
    )
    for file in Path(copy).rglob("*.py"):
        source = file.read_text()
        for pattern, replacement in slices.items():
            source = re.sub(pattern, replacement, source)
        file.write_text(source)
    sys.modules["ppdet"].__path__.insert(0, str(Path.cwd()))


def create(architecture: str, config: Config) -> Any:
    workspace = load("ppdet.core.workspace")
    load("ppdet.data.transform.atss_assigner")
    keep_one_dimension()
    modeling = importlib.import_module("ppdet.modeling")
    if paddle.framework.use_pir_api():
        call_pir_ops(modeling.ops)
    workspace.merge_config({"num_classes": CLASSES, **copy.deepcopy(config)})
    model = workspace.create(architecture)
    model.deploy = True
    return model


def nms(name: str = "MultiClassNMS", **settings: Any) -> Config:
    return {"name": name, "keep_top_k": 12, "score_threshold": 0.05, **settings}


def yolo(backbone: str, neck: str, suppression: Config, **modules: Config) -> Config:
    anchors = [
        [10, 13],
        [16, 30],
        [33, 23],
        [30, 61],
        [62, 45],
        [59, 119],
        [16, 90],
        [56, 98],
        [73, 26],
    ]
    parts = {"backbone": backbone, "neck": neck, "yolo_head": "YOLOv3Head"}
    head = {"anchors": anchors, "anchor_masks": [[6, 7, 8], [3, 4, 5], [0, 1, 2]]}
    decode = {"name": "YOLOBox", "conf_thresh": 0.3, "downsample_ratio": 32, "scale_x_y": 1.05}
    return {
        "YOLOv3": {**parts, "post_process": "BBoxPostProcess"},
        "BBoxPostProcess": {"decode": decode, "nms": suppression},
        **modules,
        "YOLOv3Head": {**head, "loss": "YOLOv3Loss", **modules.get("YOLOv3Head", {})},
    }


def ssd(architecture: str, parts: Config, **modules: Config) -> Config:
    post = {"decode": {"name": "SSDBox"}, "nms": nms(nms_threshold=0.45, nms_top_k=100)}
    return {
        architecture: {**parts, "post_process": "BBoxPostProcess"},
        "BBoxPostProcess": post,
        **modules,
    }


def rcnn(architecture: str, head: str, **modules: Config) -> Config:
    anchors = {
        "aspect_ratios": [0.5, 1.0, 2.0],
        "anchor_sizes": [[32], [64], [128], [256], [512]],
        "strides": [4, 8, 16, 32, 64],
    }
    proposals = {"min_size": 0.0, "nms_thresh": 0.7, "pre_nms_top_n": 30, "post_nms_top_n": 40}
    extractor = {"resolution": 7, "sampling_ratio": 0, "aligned": True}
    parts = {"backbone": "ResNet", "neck": "FPN", "rpn_head": "RPNHead", "bbox_head": head}
    return {
        **modules,
        architecture: {
            **parts,
            "bbox_post_process": "BBoxPostProcess",
            **modules.get(architecture, {}),
        },
        "ResNet": {"depth": 18, "return_idx": [0, 1, 2, 3], "freeze_norm": False, "freeze_at": -1},
        "FPN": {"out_channel": 16},
        "RPNHead": {"anchor_generator": anchors, "test_proposal": proposals},
        head: {
            "head": "CascadeTwoFCHead" if "Cascade" in head else "TwoFCHead",
            "roi_extractor": extractor,
            "bbox_assigner": None,
        },
        "TwoFCHead": {"out_channel": 32},
        "CascadeTwoFCHead": {"out_channel": 32},
        "BBoxPostProcess": {"decode": "RCNNBox", "nms": nms(nms_threshold=0.5)},
    }


RESNET = {
    "depth": 18,
    "variant": "d",
    "freeze_norm": False,
    "freeze_at": -1,
    "return_idx": [1, 2, 3],
}
MOBILENET = {"scale": 0.25, "feature_maps": [4, 6, 13]}
DETECTORS = {
    "yolov3": (
        "YOLOv3",
        yolo("MobileNet", "YOLOv3FPN", nms(nms_threshold=0.45), MobileNet=MOBILENET),
    ),
    "ppyolo": (
        "YOLOv3",
        yolo(
            "ResNet",
            "PPYOLOFPN",
            nms("MatrixNMS", post_threshold=0.01, nms_top_k=-1, background_label=-1),
            ResNet={**RESNET, "dcn_v2_stages": [3]},
            PPYOLOFPN={"coord_conv": True, "spp": True, "conv_block_num": 2},
            YOLOv3Head={"iou_aware": True, "iou_aware_factor": 0.4},
        ),
    ),
    "ppyoloe": (
        "PPYOLOE",
        {
            "depth_mult": 0.33,
            "width_mult": 0.25,
            "PPYOLOE": {
                "backbone": "CSPResNet",
                "neck": "CustomCSPPAN",
                "yolo_head": "PPYOLOEHead",
                "post_process": None,
            },
            "CSPResNet": {"return_idx": [1, 2, 3], "use_large_stem": True, "use_alpha": True},
            "CustomCSPPAN": {"out_channels": [768, 384, 192], "spp": True, "act": "swish"},
            "PPYOLOEHead": {"nms": nms(nms_threshold=0.7, score_threshold=0.01)},
        },
    ),
    "yolox": (
        "YOLOX",
        {
            "depth_mult": 0.33,
            "width_mult": 0.25,
            "YOLOX": {"backbone": "CSPDarkNet", "neck": "YOLOCSPPAN", "head": "YOLOXHead"},
            "CSPDarkNet": {"arch": "X", "return_idx": [2, 3, 4]},
            "YOLOXHead": {"assigner": None, "nms": nms(nms_threshold=0.65, score_threshold=0.0001)},
        },
    ),
    "picodet": (
        "PicoDet",
        {
            "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
            "LCNet": {"scale": 0.35, "feature_maps": [3, 4, 5]},
            "LCPAN": {"out_channels": 32, "use_depthwise": True, "num_features": 4},
            "PicoHeadV2": {
                "conv_feat": {
                    "name": "PicoFeat",
                    "feat_in": 32,
                    "feat_out": 32,
                    "num_convs": 2,
                    "num_fpn_stride": 4,
                    "share_cls_reg": True,
                    "use_se": True,
                },
                "fpn_stride": [8, 16, 32, 64],
                "feat_in_chan": 32,
                "reg_max": 7,
                "cell_offset": 0.5,
                "loss_class": "VarifocalLoss",
                **dict.fromkeys(("loss_dfl", "loss_bbox", "static_assigner", "assigner")),
                "nms": nms(nms_threshold=0.6, score_threshold=0.01),
            },
        },
    ),
    "ssd": (
        "SSD",
        ssd(
            "SSD",
            {"backbone": "MobileNet", "ssd_head": "SSDHead"},
            MobileNet={"scale": 0.25, "feature_maps": [11, 13]},
            SSDHead={
                "anchor_generator": {
                    "name": "AnchorGeneratorSSD",
                    "steps": [0, 0],
                    "aspect_ratios": [[2.0], [2.0, 3.0]],
                    "min_sizes": [20.0, 45.0],
                    "max_sizes": [[], 70.0],
                }
            },
        ),
    ),
    "blazeface": (
        "BlazeFace",
        ssd(
            "BlazeFace",
            {"backbone": "BlazeNet", "neck": "BlazeNeck", "blaze_head": "FaceHead"},
            BlazeNet={"act": "relu"},
            BlazeNeck={"neck_type": "None", "in_channel": [96, 96]},
            FaceHead={
                "in_channels": [96, 96],
                "anchor_generator": {
                    "name": "AnchorGeneratorSSD",
                    "steps": [8.0, 16.0],
                    "aspect_ratios": [[1.0], [1.0]],
                    "min_sizes": [[16.0, 24.0], [32.0, 48.0]],
                    "max_sizes": [[], []],
                    "flip": False,
                },
            },
        ),
    ),
    "faster_rcnn": ("FasterRCNN", rcnn("FasterRCNN", "BBoxHead")),
    "cascade_rcnn": ("CascadeRCNN", rcnn("CascadeRCNN", "CascadeHead")),
    "mask_rcnn": (
        "MaskRCNN",
        rcnn(
            "MaskRCNN",
            "BBoxHead",
            MaskRCNN={"mask_head": "MaskHead", "mask_post_process": "MaskPostProcess"},
            MaskHead={
                "head": "MaskFeat",
                "roi_extractor": {"resolution": 7, "sampling_ratio": 0, "aligned": True},
            },
            MaskFeat={"num_convs": 1, "out_channel": 16},
        ),
    ),
    "fcos": (
        "FCOS",
        {
            "FCOS": {"backbone": "ResNet", "neck": "FPN", "fcos_head": "FCOSHead"},
            "ResNet": RESNET,
            "FPN": {
                "out_channel": 256,
                "spatial_scales": [0.125, 0.0625, 0.03125],
                "extra_stage": 2,
                "has_extra_convs": True,
                "use_c5": False,
            },
            "FCOSHead": {
                "fcos_feat": {"name": "FCOSFeat", "num_convs": 1, "norm_type": "gn"},
                "nms": nms(nms_threshold=0.6, score_threshold=0.001),
            },
        },
    ),
}

for name, (architecture, config) in DETECTORS.items():
    # PaddleDetection's cascade head takes one image at a time.
    batch = 1 if name == "cascade_rcnn" else 2
    sizes = {
        "im_shape": np.array([[128, 192], [120, 180]], "float32")[:batch],
        "scale_factor": np.array([[1, 1], [1.5, 1.5]], "float32")[:batch],
    }
    # Scores that saturate would tie, and the last bit would then order the boxes.
    faint = {"image": np.random.default_rng(0).normal(0, 0.02, [2, 3, 128, 192]).astype("float32")}
    if name in ("ppyoloe", "fcos", "picodet", "yolox"):
        del sizes["im_shape"]
    MODELS[name] = Model(
        partial(create, architecture, config),
        {"image": [batch, 3, 128, 192], **{key: [batch, 2] for key in sizes}},
        sizes | (faint if name == "blazeface" else {}),
        any_size=name not in ("picodet", "yolox"),
        takes_dict=True,
    )
