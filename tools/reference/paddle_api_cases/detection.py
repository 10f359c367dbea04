"""Anchors, box coding, suppression, proposals and region pooling."""

from typing import Any

import numpy as np
import paddle
from paddle.vision import ops

from reference.op_cases.case import Draw, Shape
from reference.paddle_api_cases.use import IS_PIR, Use, append_op, uses


def boxes(draw: Draw, shape: Shape, extent: float = 30) -> np.ndarray:
    low = draw.floats([*shape, 2], 0, extent / 2)
    return np.concatenate([low, low + draw.floats([*shape, 2], extent / 10, extent / 2)], -1)


def ratios(draw: Draw) -> list[float]:
    return [draw.choice(0.5, 1.0, 2.0, 3.0) for _ in range(draw.integer(1, 3))]


def maps(draw: Draw) -> list[np.ndarray]:
    return [
        draw.floats([1, 1, *draw.integers(2, 2, 5)]),
        draw.floats([1, 1, *draw.integers(2, 20, 40)]),
    ]


VARIANCES = [0.1, 0.1, 0.2, 0.2]


@uses("prior_box")
def prior_box(draw: Draw, name: str) -> Use:
    sizes = [draw.real(2, 9), draw.real(9, 14)]
    given = (
        sizes,
        draw.choice(None, [15.0, 20.0]),
        ratios(draw),
        VARIANCES,
        draw.flag(),
        draw.flag(),
    )
    steps, ordered = draw.choice([0.0, 0.0], [8.0, 6.0]), draw.flag()
    return Use(
        lambda x, image: ops.prior_box(x, image, *given, steps, 0.5, ordered), maps(draw), None
    )


@uses("density_prior_box", "anchor_generator", only_if=not IS_PIR)
def old_anchors(draw: Draw, name: str) -> Use:
    def anchors(x: Any, image: Any) -> Any:
        settings: dict[str, Any] = {"variances": VARIANCES, "offset": draw.choice(0.5, 0.25)}
        if name == "anchor_generator":
            settings |= {
                "anchor_sizes": [16.0, 40.0],
                "aspect_ratios": ratios(draw),
                "stride": [8.0, 16.0],
            }
            return append_op(name, {"Input": x}, "Anchors Variances", **settings)
        settings |= {
            "fixed_sizes": [4.0, 9.0],
            "densities": draw.integers(2, 1, 3),
            "fixed_ratios": ratios(draw),
        }
        settings |= {"clip": draw.flag(), "flatten_to_2d": draw.flag()}
        return append_op(name, {"Input": x, "Image": image}, "Boxes Variances", **settings)

    return Use(anchors, maps(draw), None)


@uses("box_coder")
def box_coder(draw: Draw, name: str) -> Use:
    kind, axis, count = (
        draw.choice("encode", "decode", "decode"),
        draw.integer(0, 1),
        draw.integer(2, 6),
    )
    target = (
        boxes(draw, [3])
        if kind == "encode"
        else draw.floats([count, 3, 4] if axis else [3, count, 4])
    )
    given, listed = (
        (f"{kind}_center_size", draw.flag(), axis if kind == "decode" else 0),
        draw.flag(),
    )
    return Use(
        lambda priors, variances, x: ops.box_coder(
            priors, VARIANCES if listed else variances, x, *given
        ),
        [boxes(draw, [count]), draw.floats([count, 4], 0.1, 0.5), target],
        None,
    )


@uses("yolo_box")
def yolo_box(draw: Draw, name: str) -> Use:
    count, classes, has_iou = draw.integer(1, 3), draw.integer(1, 4), draw.flag()
    x = draw.floats([2, count * (5 + classes + has_iou), *draw.integers(2, 2, 4)])
    given = (draw.integers(2 * count, 5, 40), classes, 0.4, draw.choice(8, 32), draw.flag())
    settings = {
        "scale_x_y": draw.real(1, 1.2),
        "iou_aware": has_iou,
        "iou_aware_factor": draw.real(0.2, 0.6),
    }
    return Use(
        lambda x, size: ops.yolo_box(x, size, *given, **settings),
        [x, draw.ids([2, 2], 200, "int32", 50)],
        None,
    )


@uses("iou_similarity", only_if=not IS_PIR)
def overlaps(draw: Draw, name: str) -> Use:
    inputs = [boxes(draw, [draw.integer(1, 6)]) for _ in range(2)]
    return Use(
        lambda x, y: append_op(name, {"X": x, "Y": y}, "Out", box_normalized=draw.flag()),
        inputs,
        None,
    )


def suppression_settings(draw: Draw) -> dict[str, Any]:
    return {
        "score_threshold": draw.real(0.1, 0.6),
        "nms_top_k": draw.choice(-1, 5, 100),
        "keep_top_k": draw.choice(-1, 4, 9, 100),
        "nms_threshold": draw.real(0.2, 0.7),
        "normalized": draw.flag(),
        "nms_eta": draw.choice(1.0, 0.9),
        "background_label": draw.integer(-1, 1),
    }


def multiclass_nms(
    op: str, settings: dict[str, Any], x: Any, scores: Any, counts: Any = None
) -> Any:
    if IS_PIR:
        return paddle._C_ops.multiclass_nms3(x, scores, counts, *settings.values())
    inputs = {"BBoxes": x, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    outputs = ["Out", "Index:int32", "NmsRoisNum:int32"][: int(op[-1]) if op[-1].isdigit() else 1]
    return append_op(op, inputs, " ".join(outputs), **settings)


@uses("multiclass_nms3", "matrix_nms")
@uses("multiclass_nms", "multiclass_nms2", only_if=not IS_PIR)
def one_stage(draw: Draw, name: str) -> Use:
    images, classes, count = draw.integer(1, 3), draw.integer(2, 4), draw.integer(8, 20)
    settings = suppression_settings(draw)
    inputs = [boxes(draw, [images, count]), draw.floats([images, classes, count], 0, 1)]
    if name != "matrix_nms":
        return Use(lambda x, scores: multiclass_nms(name, settings, x, scores), inputs, None)
    settings["post_threshold"] = settings.pop("nms_threshold") / 2
    settings["use_gaussian"] = settings.pop("nms_eta") == 1
    return Use(
        lambda x, scores: ops.matrix_nms(x, scores, return_index=True, **settings), inputs, None
    )


@uses("second_stage_nms", "nms_keeping_nothing")
def second_stage(draw: Draw, name: str) -> Use:
    counts, classes, settings = (
        draw.ids([2], 9, "int32", 2),
        draw.integer(2, 4),
        suppression_settings(draw),
    )
    shape = [int(counts.sum()), classes]
    inputs = [boxes(draw, shape), draw.floats(shape, 0, 0.05 if "nothing" in name else 1), counts]
    return Use(lambda *given: multiclass_nms("multiclass_nms3", settings, *given), inputs, None)


@uses("nms")
def nms(draw: Draw, name: str) -> Use:
    count, threshold = draw.integer(3, 30), draw.real(0.1, 0.6)
    return Use(
        lambda x, scores: ops.nms(x, threshold, scores),
        [boxes(draw, [count]), draw.floats([count])],
        None,
    )


def proposal_inputs(draw: Draw, images: int) -> list[np.ndarray]:
    count, size = draw.integer(1, 3), draw.integers(2, 2, 5)
    return [
        draw.floats([images, count, *size], 0, 1),
        draw.floats([images, 4 * count, *size], -1, 1),
        draw.floats([images, 2], 20, 40),
        boxes(draw, [*size, count]),
        draw.floats([*size, count, 4], 0.2, 1),
    ]


@uses("proposals")
def proposals(draw: Draw, name: str) -> Use:
    """Proposes regions, routes them to levels, pools each level, and restores their order."""
    given = (
        draw.choice(-1, 6, 100),
        draw.choice(4, 50),
        draw.real(0.3, 0.8),
        draw.choice(0.0, 6.0, 100.0),
    )
    offset = draw.flag()

    def pool(features: Any, *inputs: Any) -> Any:
        regions, scores, counts = ops.generate_proposals(*inputs, *given, 1.0, offset, True)
        levels, order, per_level = ops.distribute_fpn_proposals(regions, 2, 4, 3, 8, offset, counts)
        pooled = [
            ops.roi_align(features, *level, 2, 0.25, 2)
            for level in zip(levels, per_level, strict=True)
        ]
        return (
            regions,
            scores,
            counts,
            levels,
            order,
            per_level,
            paddle.gather(paddle.concat(pooled), order),
        )

    return Use(pool, [draw.floats([2, 2, 9, 9]), *proposal_inputs(draw, 2)], None)


@uses("old_proposals", only_if=not IS_PIR)
def old_proposals(draw: Draw, name: str) -> Use:
    """Paddle 1 passes the regions of each image as a LoD sequence."""

    def propose(scores: Any, deltas: Any, size: Any, anchors: Any, variances: Any) -> Any:
        info = paddle.concat([size, size[:, :1] / 30], 1)
        inputs = {
            "Scores": scores,
            "BboxDeltas": deltas,
            "ImInfo": info,
            "Anchors": anchors,
            "Variances": variances,
        }
        settings = {
            "pre_nms_topN": 20,
            "post_nms_topN": 9,
            "nms_thresh": 0.6,
            "min_size": draw.real(1, 6),
            "eta": 1.0,
        }
        regions, chances = append_op(
            "generate_proposals", inputs, "RpnRois RpnRoiProbs", **settings
        )
        scales = append_op("sequence_expand", {"X": info[:, 2:], "Y": regions}, "Out")[0]
        grown = append_op("lod_reset", {"X": regions * 2 / scales, "Y": regions}, "Out")[0]
        clipped = append_op("box_clip", {"Input": grown, "ImInfo": info}, "Output")
        return (
            regions,
            chances,
            clipped,
            append_op("roi_align", {"X": scores, "ROIs": regions}, "Out", spatial_scale=0.1),
        )

    return Use(propose, proposal_inputs(draw, 1), None)


@uses("collect_fpn_proposals", only_if=not IS_PIR)
def collect(draw: Draw, name: str) -> Use:
    counts = [draw.ids([2], 5, "int32", 1) for _ in range(2)]
    inputs = [
        *(boxes(draw, [int(n.sum())]) for n in counts),
        *(draw.floats([int(n.sum()), 1]) for n in counts),
        *counts,
    ]

    def best(*given: Any) -> Any:
        slots = {
            "MultiLevelRois": [*given[:2]],
            "MultiLevelScores": [*given[2:4]],
            "MultiLevelRoIsNum": [*given[4:]],
        }
        return append_op(name, slots, "FpnRois RoisNum:int32", post_nms_topN=draw.choice(4, 100))[0]

    return Use(best, inputs, None)


# Paddle 2 crashes in psroi_pool.
@uses("roi_align", "roi_pool")
@uses("psroi_pool", only_if=IS_PIR)
def region_pooling(draw: Draw, name: str) -> Use:
    counts, size = draw.ids([2], 4, "int32", 1), draw.integer(1, 3)
    given = (size if name == "psroi_pool" else (size, draw.integer(1, 3)), draw.choice(0.25, 0.5))
    settings = (
        {"sampling_ratio": draw.choice(-1, 2), "aligned": draw.flag()}
        if name == "roi_align"
        else {}
    )
    x = draw.floats([2, 2 * size * size if name == "psroi_pool" else 3, *draw.integers(2, 6, 12)])
    inputs = [x, boxes(draw, [int(counts.sum())]) - 3, counts]
    return Use(lambda *tensors: getattr(ops, name)(*tensors, *given, **settings), inputs)


@uses("deform_conv_v1", "deform_conv_v2")
def deformable(draw: Draw, name: str) -> Use:
    window, stride, padding, dilation = (
        draw.integers(2, *limits) for limits in ((1, 3), (1, 2), (0, 1), (1, 2))
    )
    sets, groups, size = draw.integer(1, 2), draw.integer(1, 2), draw.integers(2, 5, 7)
    stops = [
        (size[i] + 2 * padding[i] - (window[i] - 1) * dilation[i] - 1) // stride[i] + 1
        for i in range(2)
    ]
    taps = sets * window[0] * window[1]
    inputs = [
        draw.floats([2, 4, *size]),
        draw.floats([2, 2 * taps, *stops]),
        draw.floats([6, 4 // groups, *window]),
    ]
    inputs += [draw.floats([2, taps, *stops], 0, 1)] if name.endswith("2") else []

    def convolve(x: Any, offsets: Any, weight: Any, mask: Any = None) -> Any:
        return ops.deform_conv2d(
            x, offsets, weight, None, stride, padding, dilation, sets, groups, mask
        )

    return Use(convolve, inputs, len(inputs))
