"""Matmuls, attention, convolutions, pooling, norms, resampling, recurrent layers and losses."""

from typing import Any

import torch
import torch.nn.functional as F

from reference.aten_cases.case import Cases, Draw
from reference.aten_cases.elementwise import each


def rank_of(function: Any) -> int:
    return next(int(letter) for letter in function.__name__ if letter.isdigit())


def convolve(f: Any, r: Draw) -> Any:
    n, groups = rank_of(f), r.size(1, 2)
    x, window = r.x(2, 2 * groups, *r.sizes(n, 5, 7)), r.sizes(n, 1, 3)
    options = {"dilation": r.sizes(n, 1, 2), "groups": groups}
    if "transpose" in f.__name__:
        weight = r.x(2 * groups, 3, *window)
        return f(
            x,
            weight,
            r.x(3 * groups),
            r.sizes(n, 2, 3),
            r.sizes(n, 0, 2),
            r.sizes(n, 0, 1),
            **options,
        )
    weight = r.x(3 * groups, 2, *window)
    strided = f(x, weight, r.x(3 * groups), r.sizes(n, 1, 3), r.sizes(n, 0, 2), **options)
    return strided, f(x[0], weight, padding="same", **options)


def pool(f: Any, r: Draw) -> Any:
    n = rank_of(f)
    x = r.x(*r.sizes(r.size(1, 2), 2, 3), *r.sizes(n, 5, 8))
    window = (r.sizes(n, 2, 3), r.sizes(n, 1, 3), r.sizes(n, 0, 1))
    if "adaptive" in f.__name__:
        return f(x, r.sizes(n, 1, 5), **({"return_indices": True} if "max" in f.__name__ else {}))
    if "max" in f.__name__:
        return f(x, *window, ceil_mode=r.flag()), *f(x, *window, r.sizes(n, 1, 2), r.flag(), True)
    overridden = [f(x, *window, r.flag(), r.flag(), 5)] if n > 1 else []
    return f(x, *window, r.flag(), r.flag()), f(x, 2), *overridden


def attend(r: Draw) -> Any:
    queries, keys = r.sizes(2, 3, 9)
    q, k, v = r.x(2, 4, queries, 6), r.x(2, 2, keys, 6), r.x(2, 2, keys, r.one_of(4, 6, 8))
    distance = torch.arange(keys) - torch.arange(queries)[:, None]
    band = (distance <= r.size(0, 2)) & (distance > -r.size(1, 4))
    masks = (r.mask(2, 1, queries, keys), r.x(4, 1, keys), band, band & r.mask(2, 1, 1, keys))
    attention = F.scaled_dot_product_attention
    return (
        *(attention(q, k, v, mask, scale=r.real(), enable_gqa=True) for mask in masks),
        attention(q[:, 0], k[:, 0], v[:, 0], is_causal=True),
        attention(q[0, 0], k[0, 0], v[0, 0]),
        attention(q.unflatten(1, (2, 2)), k[:, None], v[:, None], r.x(2, 1, 1, queries, keys)),
    )


def attend_by_position(r: Draw) -> Any:
    length = r.size(5, 9)
    q, k, v = (r.x(2, 2, length, 4) for _ in range(3))
    places = torch.arange(length)
    documents = r.mask(2, length).cumsum(-1)
    same = documents[:, None, :, None] == documents[:, None, None, :]
    causal = places <= places[:, None]
    masks = ((places - places[:, None]).abs() < 3, causal & same, same, causal.triu(-2), ~causal)
    triangle = torch.ones(length, length, dtype=torch.bool).tril(r.size(-1, 1))
    finite = torch.where(causal & r.mask(2, 1, 1, length), 0, -1e30)
    return [F.scaled_dot_product_attention(q, k, v, mask) for mask in (*masks, triangle, finite)]


def interpolate(r: Draw) -> Any:
    results = []
    for n, mode in [(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")]:
        x = r.x(2, 2, *r.sizes(n, 3, 7))
        results.append(F.interpolate(x, r.sizes(n, 1, 9), mode=mode, align_corners=r.flag()))
        results.append(F.interpolate(x, scale_factor=r.real(1.4, 2), mode=mode))
        if n == 2:
            results.append(F.interpolate(x, r.sizes(n, 2, 9), mode=mode, antialias=True))
        if mode != "bicubic":
            results.append(F.interpolate(x, r.sizes(n, 1, 9), mode=r.one_of("nearest", "area")))
            results.append(F.interpolate(x, scale_factor=2))
            results.append(F.interpolate(x, r.sizes(n, 1, 9), mode="nearest-exact"))
    return results


def sample_grid(r: Draw) -> Any:
    results = [F.grid_sample(r.x(2, 2, 3, 4, 3), r.x(2, 2, 3, 2, 3) * 0.6, align_corners=r.flag())]
    for mode in ("bilinear", "nearest", "bicubic"):
        padding = r.one_of("zeros", "border", "reflection")
        results.append(
            F.grid_sample(r.x(2, 3, r.a, r.b), r.x(2, r.c, r.d, 2), mode, padding, r.flag())
        )
    return *results, F.affine_grid(r.x(2, 2, 3), [2, 1, r.a, r.b], r.flag())


def patches(r: Draw) -> Any:
    size = r.sizes(2, 5, 8)
    window = (r.sizes(2, 1, 3), r.sizes(2, 1, 2), r.sizes(2, 0, 1), r.sizes(2, 1, 2))
    columns = F.unfold(r.x(2, 3, *size), *window)
    return columns, F.fold(columns.sin(), size, *window)


def running_statistics(f: Any, r: Draw) -> Any:
    x = r.x(r.a, r.b, 5)
    mean, variance = torch.zeros(r.b), torch.ones(r.b)
    trained = f(x, mean, variance, r.x(r.b), r.x(r.b), True, 0.3, 0.01)
    return (
        trained,
        f(x, mean, variance, None, None, False),
        f(x, None, None, None, None, True),
        mean,
        variance,
    )


def recur(f: Any, r: Draw) -> Any:
    gates = {"lstm": 4, "gru": 3}.get(f.__name__.removesuffix("_cell"), 1)

    def weights(inputs: int) -> list[Any]:
        return [r.x(3 * gates, inputs), r.x(3 * gates, 3), r.x(3 * gates), r.x(3 * gates)]

    def state(*shape: int) -> Any:
        return (r.x(*shape), r.x(*shape)) if gates == 4 else r.x(*shape)

    if f.__name__.endswith("_cell"):
        return f(r.x(r.a, r.b), state(r.a, 3), *weights(r.b))
    both = r.size(1, 2)
    flat = [w / 2 for inputs in [r.c] * both + [3 * both] * both for w in weights(inputs)]
    return f(r.x(r.a, 3, r.c), state(2 * both, r.a, 3), flat, True, 2, 0.0, True, both == 2, True)


def reduction(r: Draw) -> dict[str, Any]:
    return {"reduction": r.one_of("none", "mean", "sum")}


def classify(r: Draw) -> Any:
    weight = r.positive(r.b).detach()
    labels = r.index(r.b, r.a, r.c)
    return (
        F.cross_entropy(r.x(), labels, weight, ignore_index=1, label_smoothing=0.2, **reduction(r)),
        F.cross_entropy(r.x(r.a, r.b), labels[:, 0], **reduction(r)),
        F.cross_entropy(r.x(r.b), labels[0, 0]),
        F.cross_entropy(r.x(), r.x().softmax(1), weight, label_smoothing=0.1, **reduction(r)),
        F.nll_loss(r.x(), labels, weight, ignore_index=1, **reduction(r)),
    )


def signs(r: Draw, *shape: int) -> Any:
    return r.mask(*shape) * 2.0 - 1


CASES: Cases = {
    "linear": lambda r: (
        F.linear(r.x(), r.x(r.d, r.c), r.x(r.d)),
        F.linear(r.x().flatten(0, 1), r.x(r.d, r.c)),
        F.linear(r.x(), r.x(r.c)),
    ),
    "matmuls": lambda r: (
        r.x() @ r.x(r.d, 1, r.c, 2),
        r.x(r.b) @ r.x(),
        r.x(r.a, r.b).mm(r.x(r.c, r.b).t()),
        r.x().bmm(r.x().mT),
        r.x(r.a, r.b).mv(r.x(r.b)),
        r.x(r.a).dot(r.x(r.a)),
        r.x(r.a).outer(r.x(r.b)),
        r.x(r.a).ger(r.x(r.b)),
        torch.linalg.matmul(r.x(), r.x(r.c)),
    ),
    "added_matmuls": lambda r: (
        r.x(r.c).addmm(r.x(r.a, r.b), r.x(r.b, r.c), beta=r.one_of(0, 1, 2)),
        r.x(r.a).addmv(r.x(r.a, r.b), r.x(r.b), alpha=2),
        r.x(r.b).baddbmm(r.x(), r.x().mT, alpha=0.5),
        r.x(r.b, r.b).addbmm(r.x(), r.x().mT),
    ),
    "einsum": lambda r: (
        torch.einsum("abc,dc->bad", r.x(), r.x(r.d, r.c)),
        torch.einsum("...c,...c", r.x(), r.x(1, r.c)),
        torch.einsum("iij->ji", r.x(r.a, r.a, r.b)),
        torch.einsum("ab,bc,d->ca", r.x(r.a, r.b), r.x(r.b, r.c), r.x(r.d)),
        torch.einsum("i,j", r.x(r.a), r.x(r.b)),
    ),
    "tensordot": lambda r: torch.tensordot(r.x(), r.x(r.c, r.d, r.a), ([0, 2], [2, 0])),
    "bilinear": lambda r: F.bilinear(r.x(), r.x(r.a, r.b, r.d), r.x(3, r.c, r.d), r.x(3)),
    "causal_attention": lambda r: F.scaled_dot_product_attention(
        *(r.x(2, r.a, r.b, r.c) for _ in "qkv"), is_causal=True
    ),
    "attention": attend,
    "attention_by_position": attend_by_position,
    **each(F, "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", convolve),
    **each(
        F,
        " ".join(
            f"{a}{b}_pool{n}d" for a in ("", "adaptive_") for b in ("avg", "max") for n in "123"
        ),
        pool,
    ),
    "max_unpool": lambda r: (
        F.max_unpool2d(*F.max_pool2d(r.x(2, 2, 4, 6), 2, return_indices=True), 2),
        F.max_unpool3d(*F.max_pool3d(r.x(1, 2, 4, 2, 4), 2, return_indices=True), 2),
    ),
    "lp_pool": lambda r: F.lp_pool2d(r.positive(2, 2, 5, 5), 2, 2),
    "patches": patches,
    "interpolate": interpolate,
    "grid_sample": sample_grid,
    "layer_norm": lambda r: (
        F.layer_norm(r.x(), (r.b, r.c), r.x(r.b, r.c), r.x(r.b, r.c), 0.1),
        F.layer_norm(r.x(7), (7,)),
    ),
    "rms_norm": lambda r: (
        F.rms_norm(r.x(), (r.b, r.c), r.x(r.b, r.c), 0.1),
        F.rms_norm(r.x(), (r.c,)),
    ),
    "group_norm": lambda r: F.group_norm(
        r.x(r.a, 6, r.b, 2), r.one_of(1, 2, 6), r.x(6), r.x(6), 0.01
    ),
    **each(F, "batch_norm instance_norm", running_statistics),
    "local_response_norm": lambda r: F.local_response_norm(r.x(r.a, 5, r.b, r.c), 3, 0.5),
    "weight_norm": lambda r: torch._weight_norm(r.x(), r.x(1, r.b, 1), 1),
    **each(
        torch, "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", recur
    ),
    "class_losses": classify,
    **each(
        F,
        "mse_loss l1_loss smooth_l1_loss huber_loss",
        lambda f, r: f(r.x(), r.x(), **reduction(r)),
    ),
    "robust_losses": lambda r: (
        F.huber_loss(r.x(), r.x(), delta=r.real()),
        F.smooth_l1_loss(r.x(), r.x(), beta=r.one_of(0, 0.4)),
    ),
    "binary_losses": lambda r: (
        F.binary_cross_entropy(r.x().sigmoid(), r.x().sigmoid(), r.x(r.c).detach(), **reduction(r)),
        F.binary_cross_entropy_with_logits(
            r.x() * 9,
            r.x().sigmoid(),
            r.x(r.c).detach(),
            pos_weight=r.positive(r.c).detach(),
            **reduction(r),
        ),
    ),
    "kl_div": lambda r: (
        F.kl_div(r.x(), r.index(3) / 3, reduction="batchmean"),
        F.kl_div(r.x(), r.x(), log_target=True, reduction="none"),
    ),
    **each(
        F, "soft_margin_loss hinge_embedding_loss", lambda f, r: f(r.x(), signs(r), **reduction(r))
    ),
    "pair_losses": lambda r: (
        F.margin_ranking_loss(r.x(), r.x(), signs(r), 0.3),
        F.cosine_embedding_loss(r.x(7, r.a), r.x(7, r.a), signs(r, 7), -0.3),
        F.triplet_margin_loss(r.x(), r.x(), r.x(), 2, 3, swap=r.flag()),
    ),
    "count_losses": lambda r: (
        F.poisson_nll_loss(r.positive(), r.index(5).float(), r.flag(), r.flag()),
        F.multilabel_soft_margin_loss(r.x(r.a, r.b), r.index(2, r.a, r.b)),
    ),
    "distances": lambda r: (
        # Along a dimension that it is broadcast in, an operand has no gradient but rounding.
        F.cosine_similarity(r.x(), r.x(r.b, r.c), r.one_of(1, 2, -1, -2)),
        F.pairwise_distance(r.x(), r.x(), r.one_of(1, 2, 3), keepdim=r.flag()),
        torch.cdist(r.x(), r.x(r.a, r.d, r.c), r.one_of(1, 2, 1.5)),
        F.pdist(r.x(r.a, r.b)),
    ),
}
