"""Arithmetic, activations, factories and reductions."""

from typing import Any

import torch
import torch.nn.functional as F

from reference.aten_cases.case import Case, Cases, Draw

aten = torch.ops.aten


def each(space: Any, names: str, call: Any, suffix: str = "") -> Cases:
    """A case call(function, draw) for each of the functions."""

    def case_of(name: str) -> Case:
        return lambda r: call(getattr(space, name), r)

    return {name + suffix: case_of(name) for name in names.split()}


def special(r: Draw) -> Any:
    kind = r.index(4)
    return r.ints().float().masked_fill(kind == 0, torch.nan) / (kind != 1)


def in_place(r: Draw) -> Any:
    x = r.x().clone()
    x.add_(r.x(r.c), alpha=2).mul_(0.5).clamp_(min=-1).div_(r.positive())
    flags = r.mask()
    flags &= r.mask()
    flags |= r.mask(r.c)
    return x.masked_fill_(flags, 3).relu_(), torch.add(x.detach(), 1, out=torch.empty(x.shape))


ANYWHERE = """abs absolute neg negative sign sgn square floor ceil trunc fix frac round asinh
arcsinh atan arctan cos cosh erf erfc exp exp2 expm1 sigmoid sin sinh tanh sinc deg2rad rad2deg
positive relu selu"""
COMPARISONS = "eq ne lt le gt ge less less_equal greater greater_equal not_equal"
BITS = "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__"

CASES: Cases = {
    **each(torch, ANYWHERE, lambda f, r: f(r.x())),
    **each(
        torch,
        "abs neg sign square floor relu sin bitwise_not logical_not",
        lambda f, r: f(r.ints()),
        "_int",
    ),
    **each(torch, "log log2 log10 log1p sqrt rsqrt reciprocal", lambda f, r: f(r.positive())),
    **each(torch, "acos arccos asin arcsin atanh arctanh tan", lambda f, r: f(r.x() * 0.45)),
    **each(torch, "acosh arccosh", lambda f, r: f(r.positive() + 1)),
    **each(torch, "isnan isinf isfinite isposinf isneginf", lambda f, r: f(special(r))),
    **each(
        torch,
        "add sub subtract rsub",
        lambda f, r: (
            f(r.x(), r.x(r.b, 1), alpha=r.real(-2)),
            f(r.ints(), 3, alpha=2),
            f(r.x(), r.real()),
        ),
    ),
    **each(
        torch,
        "mul multiply div divide true_divide",
        lambda f, r: (f(r.x(), r.positive(r.c)), f(r.ints(), r.real()), f(r.mask(), r.ints(low=1))),
    ),
    **each(
        torch,
        "remainder fmod",
        lambda f, r: (
            f(r.x() * 3, r.positive(r.c) * r.one_of(1, -1)),
            f(r.ints(), r.one_of(-4, 3)),
        ),
    ),
    **each(torch, "atan2 arctan2 hypot logaddexp", lambda f, r: f(r.x(), r.x(r.b, r.c))),
    **each(
        torch,
        "maximum minimum max min",
        lambda f, r: (f(r.tied(), r.tied(r.c)), f(r.ints(), r.ints())),
        "_of_two",
    ),
    **each(
        torch,
        COMPARISONS,
        lambda f, r: (
            f(r.tied(), r.ints(r.c) // 4),
            f(r.ints(), 0.5),
            f(r.ints(), 2),
            f(r.x() * 1e-9, 0),
        ),
    ),
    **each(
        aten, BITS, lambda f, r: (f(r.ints(), r.ints(r.c)), f(r.mask(), r.mask()), f(r.ints(), 5))
    ),
    **each(torch, "logical_and logical_or logical_xor", lambda f, r: f(r.tied(), r.mask(r.c))),
    **each(
        aten,
        "__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift",
        lambda f, r: f(r.ints(), r.index(4)),
    ),
    **each(torch, "addcmul addcdiv", lambda f, r: f(r.x(), r.x(r.c), r.positive(), value=r.real())),
    **each(
        torch,
        "clamp clip",
        lambda f, r: (f(r.tied(), -1, 1), f(r.x(), r.x(r.c)), f(r.ints(), max=2)),
    ),
    **each(torch, "clamp_min clamp_max", lambda f, r: f(r.tied(), 0)),
    **each(
        torch,
        "pow float_power",
        lambda f, r: (
            f(r.positive(), r.x(r.c)),
            f(r.real(), r.x()),
            *(f(r.positive(), p) for p in (0, 1, 2, 3, 0.5, -0.5, -1, 1.7)),
        ),
    ),
    "pow_int": lambda r: (r.ints() ** 2, 2 ** r.index(5), r.x() ** 4),
    "rounded_div": lambda r: [
        torch.div(x, y, rounding_mode=mode)
        for mode in ("floor", "trunc")
        for x, y in ((r.x() * 5, r.positive()), (r.ints(), -4))
    ],
    "floor_divide": lambda r: (r.ints() // 4, r.x().detach() // 0.3),
    "round_ties": lambda r: (
        torch.round(r.ints() / 2),
        torch.round(r.x(), decimals=1),
        torch.round(r.x() * 90, decimals=-1),
    ),
    "logit": lambda r: torch.logit(r.x(low=0, high=1), 0.2),
    "nan_to_num": lambda r: torch.nan_to_num(special(r), 1, 2, 3),
    "xlogy": lambda r: torch.xlogy(r.index(3).float(), r.positive()),
    "lerp": lambda r: (
        torch.lerp(r.x(), r.x(r.c), r.real()),
        torch.lerp(r.x(), r.x(), r.x(r.b, 1)),
    ),
    "where": lambda r: (
        torch.where(r.mask(r.b, 1), r.x(r.a, 1, 1), r.x(r.c)),
        torch.where(r.mask(), 1, 2.5),
        torch.where(r.mask(), r.ints(), 0),
    ),
    "masked_fill": lambda r: (
        r.x().masked_fill(r.mask(r.c), 2),
        r.x().masked_fill(r.mask(), r.x(1)[0]),
    ),
    "isclose": lambda r: torch.isclose(special(r), r.x(), 0.3, 0.5, r.flag()),
    "casts": lambda r: (
        (r.x() * 4).long(),
        (r.ints() * 40).to(torch.uint8) + 200,
        (r.ints() * 40).to(torch.int8),
        r.tied().bool(),
        r.x().double(),
        r.ints().type_as(r.x()),
    ),
    "half_casts": lambda r: [
        (x.detach().to(half) == x) | (x.detach().to(half) > x + 1e-3)
        for half in (torch.half, torch.bfloat16)
        for x in (r.x(),)
    ],
    "in_place": in_place,
    **each(
        F,
        "relu6 silu mish hardswish hardsigmoid logsigmoid softsign tanhshrink",
        lambda f, r: f(r.x() * 4),
    ),
    **each(
        F, "elu celu leaky_relu hardshrink softshrink", lambda f, r: (f(r.x(), r.real()), f(r.x()))
    ),
    **each(F, "softmax log_softmax softmin", lambda f, r: f(r.x(), r.dim())),
    "gelu": lambda r: (F.gelu(r.x()), F.gelu(r.x(), approximate="tanh")),
    "hardtanh": lambda r: F.hardtanh(r.tied(), -1, 2),
    "softplus": lambda r: F.softplus(r.x() * 3, r.real(), 3),
    "threshold": lambda r: F.threshold(r.tied(), 0, r.real()),
    "prelu": lambda r: (F.prelu(r.x(), r.x(r.b)), F.prelu(r.x(r.a), r.x(1))),
    "glu": lambda r: F.glu(r.x(r.a, 2 * r.b, r.c), 1),
    **each(
        F,
        "dropout dropout1d alpha_dropout feature_alpha_dropout",
        lambda f, r: (f(r.x(), 0.5, False), f(r.x(), 1.0, True)),
    ),
    **each(
        torch, "zeros ones", lambda f, r: f(r.a, r.b, dtype=r.one_of(torch.bool, torch.int32, None))
    ),
    **each(
        torch,
        "zeros_like ones_like",
        lambda f, r: f(r.x(), dtype=r.one_of(torch.bool, torch.int64, None)),
    ),
    **each(torch.Tensor, "new_zeros new_ones", lambda f, r: f(r.x(), r.a, r.d)),
    "full": lambda r: (
        torch.full((r.a,), r.real()),
        torch.full_like(r.ints(), 3),
        r.x().new_full((2,), 7),
        torch.scalar_tensor(3),
        r.x().clone().zero_(),
        r.x().clone().fill_(r.x(1)[0]),
    ),
    "empty": lambda r: [
        x.fill_(2)
        for x in (
            torch.empty(r.a),
            torch.empty_like(r.x()),
            r.x().new_empty(3),
            torch.empty_strided((2, 3), (1, 2)),
            r.x().new_empty_strided((2,), (1,)),
        )
    ],
    "ranges": lambda r: (
        torch.arange(r.a),
        torch.arange(9, -r.b, -2),
        torch.arange(0.5, 3, 0.3),
        torch.linspace(-1, r.real(), r.c),
        torch.logspace(0, 1, r.a, 3),
        torch.eye(r.a, r.b),
        torch.eye(r.c),
    ),
    **each(
        torch,
        "sum mean nansum nanmean amax amin logsumexp",
        lambda f, r: (f(r.tied(), r.dim(), r.flag()), f(r.x(), (0, 2), r.flag())),
    ),
    **each(
        torch,
        "sum mean prod max min argmax argmin any all count_nonzero var std norm",
        lambda f, r: f(r.tied()),
        "_of_all",
    ),
    **each(
        torch, "max min argmax argmin prod any all", lambda f, r: f(r.tied(), r.dim(), r.flag())
    ),
    **each(
        torch,
        "var std var_mean std_mean",
        lambda f, r: f(r.x(), (r.one_of(0, 1), 2), correction=r.one_of(0, 1, 2), keepdim=r.flag()),
    ),
    **each(torch, "cumsum cumprod cummax cummin", lambda f, r: f(r.tied(), r.dim())),
    **each(
        torch,
        "sort argsort",
        lambda f, r: f(r.tied(), dim=r.dim(), descending=r.flag(), stable=True),
    ),
    "integer_sums": lambda r: (
        r.mask().sum(r.dim()),
        r.mask().cumsum(r.dim()),
        r.ints().amax(0),
        r.mask().any((0, 1)),
        r.ints().sum(dtype=torch.float32),
    ),
    "aminmax": lambda r: torch.aminmax(r.x().detach(), dim=r.dim(), keepdim=r.flag()),
    "vector_norm": lambda r: [
        torch.linalg.vector_norm(r.tied(), p, r.dim(), r.flag()) for p in (1, 2, 3, torch.inf)
    ],
    "norms": lambda r: (
        torch.linalg.norm(r.x(), dim=r.dim()),
        torch.norm(r.x(), "fro", (0, 1)),
        r.positive().norm(0.7),
        F.normalize(r.x(), dim=r.dim()),
    ),
    "topk": lambda r: torch.topk(r.x(), 2, r.dim(), r.flag()),
    "kthvalue": lambda r: torch.kthvalue(r.x(), 2, r.dim(), r.flag()),
    "median": lambda r: (*torch.median(r.x(), r.dim(), r.flag()), r.x().median()),
    "histc": lambda r: (torch.histc(r.x().detach(), r.a, -1, 1), torch.histc(r.x().detach(), r.b)),
    "bucketize": lambda r: torch.bucketize(r.ints(), torch.arange(-5, 6, 2), right=r.flag()),
    "searchsorted": lambda r: torch.searchsorted(
        r.ints().sort().values, r.ints(), side=r.one_of("left", "right")
    ),
    "isin": lambda r: torch.isin(r.ints(), r.ints(5), invert=r.flag()),
}
