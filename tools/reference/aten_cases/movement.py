"""Views, writes through them, rearrangements and indexing."""

from typing import Any

import torch
import torch.nn.functional as F

from reference.aten_cases.case import Cases, Draw
from reference.aten_cases.elementwise import aten, each


def write_through_views(r: Draw) -> Any:
    x = r.x().clone()
    earlier = x[0]
    x[:, 1:] += r.x(r.c)
    x.transpose(0, 2)[-1].mul_(2)
    x.view(-1)[::3] = r.x(1)
    x.diagonal(0, 1, 2).add_(1)
    x.chunk(2, 1)[1].neg().relu_()
    x.permute(2, 0, 1)[1, :, 0].copy_(r.x(r.a))
    x.transpose(0, 1).reshape(-1).zero_()
    x.float().flatten(1)[:, 1].zero_()
    torch.einsum("abc->cba", x)[0].mul_(3)
    x.unsqueeze_(0)
    return x, earlier


def stop_gradients(r: Draw) -> Any:
    x = r.x()
    y = x * 2
    with torch.no_grad():
        scale = x.square().mean()
        y[0] += x[1]
    y.detach()[1].mul_(3)
    return y * scale + x.detach() * x


def write_into_detached(r: Draw) -> Any:
    total = torch.tensor(0.0)
    total += r.x().sum()
    x = r.x() * 2
    y = x.detach()
    y[:, 0] = r.x(r.c)
    x += r.x(r.c)
    return total, x, y * 3


def pass_through_no_grad(r: Draw) -> Any:
    x = r.x().masked_fill(r.mask() & (torch.arange(r.c) > 0), -torch.inf)
    y = r.x() * 2
    with torch.no_grad():
        x.sub_(x.amax(-1, keepdim=True))
        scale = y.float().flatten(1, 1).abs().mean()
    same = F.dropout(y, 0.0)
    same += 1
    return x.softmax(-1), y * scale


def branch(r: Draw) -> Any:
    x = r.x()
    return torch.cond(r.ints(1).sum() > 0, lambda y: y.sin(), lambda y: y * y, (x,))


def assign_by_index(r: Draw) -> Any:
    x = r.x().clone()
    x[r.mask()] = 0.5
    x[:, r.mask(r.b)] = r.x(r.c)
    x[torch.arange(r.a), r.index(r.b, r.a)] = r.x(r.a, r.c)
    x[..., r.distinct(r.c, 2)] = r.x(r.b, 2)
    return x, r.x().index_put((r.index(r.a, 7), r.index(r.b, 7)), r.x(7, r.c), accumulate=True)


def scatters(r: Draw) -> Any:
    index = r.index(r.b, r.a, r.d, r.c)
    kinds = ("sum", "prod", "mean", "amax", "amin")
    source = r.x(r.a, r.d, r.c)
    return [r.x().scatter_reduce(1, index, source, k, include_self=r.flag()) for k in kinds]


def bags(r: Draw) -> Any:
    offsets = torch.tensor([0, 2, 2, 5])
    ids, table = r.index(r.a, 9), r.x(r.a, r.b)
    results = [F.embedding_bag(ids, table, offsets, mode=m, padding_idx=0) for m in ("mean", "max")]
    return *results, F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=r.x(9))


CASES: Cases = {
    "write_through_views": write_through_views,
    "stop_gradients": stop_gradients,
    "write_into_detached": write_into_detached,
    "pass_through_no_grad": pass_through_no_grad,
    "cond": branch,
    "reshapes": lambda r: (
        r.x().view(-1, r.c),
        r.x().mT.reshape(r.a, -1),
        r.x().flatten(1),
        r.x().ravel(),
        r.x(r.a, 6).unflatten(1, (2, -1)),
        r.x().view_as(r.x(r.c, r.b, r.a)),
        r.x().reshape_as(r.x(r.b, r.a * r.c)),
        torch.atleast_1d(r.x().sum()),
    ),
    "squeezes": lambda r: (
        r.x(1, r.a, 1).squeeze(),
        r.x(1, r.a, 1).squeeze((1, 2)),
        r.x().unsqueeze(r.dim()).squeeze(0),
    ),
    "expands": lambda r: (
        r.x(r.a, 1).expand(2, -1, 3),
        r.x(r.c).expand_as(r.x()),
        r.x(1).broadcast_to((2, 3)),
        *torch.broadcast_tensors(r.x(r.a, 1), r.x(r.b)),
    ),
    **each(
        torch,
        "transpose swapdims swapaxes movedim moveaxis",
        lambda f, r: f(r.x(), r.dim(), r.dim()),
    ),
    "permutes": lambda r: (
        r.x().permute(2, 0, -2).contiguous(),
        r.x(r.a, r.b).t(),
        r.x(r.a, r.b).T,
        r.x(r.a, r.b).H,
        r.x().mH,
        r.x().adjoint(),
        r.x().movedim((0, 1), (2, 0)),
    ),
    "slices": lambda r: (
        r.x()[1:, :-1, ::2],
        r.x()[:, -1],
        r.x().narrow(r.dim(), -2, 2),
        torch.cat([r.x()[:0], r.x()]),
    ),
    **each(
        torch,
        "split chunk tensor_split unsafe_split unsafe_chunk",
        lambda f, r: f(r.x(), 2, r.dim()),
    ),
    "uneven_splits": lambda r: (
        *r.x(r.a, 7).split([3, 0, 4], 1),
        *r.x(7, r.a).tensor_split([1, 5]),
        *r.x().unbind(r.dim()),
    ),
    "diagonals": lambda r: (
        r.x().diagonal(r.size(-1, 1), 2, 0),
        r.x().diag_embed(r.size(-2, 2), 1, 3),
        r.x(r.a).diag(r.size(-1, 1)),
        r.x(r.a, r.b).diag(r.size(-1, 1)),
        r.x(r.a, r.b).trace(),
    ),
    "scatter_views": lambda r: (
        r.x(r.a, 7).slice_scatter(r.x(r.a, 3), 1, 1, 7, 2),
        r.x().select_scatter(r.x(r.a, r.c), 1, -1),
        r.x(4, 4).diagonal_scatter(r.x(3), 1),
    ),
    "unfold": lambda r: r.x(r.a, 9, r.b).unfold(1, r.c, r.size(1, 3)),
    "as_strided": lambda r: (r.x(6, 7) * 1).t().as_strided((3, 4), (r.a, 2), r.b),
    **each(
        torch, "cat concat concatenate stack", lambda f, r: f([r.x(), r.ints(), r.x()], r.dim())
    ),
    **each(
        torch, "hstack vstack row_stack", lambda f, r: (f([r.x(), r.x()]), f([r.x(r.a), r.x(r.a)]))
    ),
    "meshgrid": lambda r: torch.meshgrid(
        r.x(r.a), r.x(r.b), r.x(r.c), indexing=r.one_of("ij", "xy")
    ),
    "repeats": lambda r: (
        r.x().repeat(2, 1, 3, 2),
        r.x().tile((2, 1)),
        r.x().repeat_interleave(r.d, r.dim()),
        r.x().repeat_interleave(2),
        r.x(3).repeat_interleave(torch.tensor([2, 0, 3]), output_size=5),
    ),
    "rolls": lambda r: (r.x().roll((r.size(-7, 7), 1), (0, -1)), r.x().roll(r.d)),
    "flips": lambda r: (
        r.x().flip(0, 2),
        r.x().flipud(),
        r.x().fliplr(),
        r.x().rot90(r.size(-3, 3), (2, 0)),
    ),
    "constant_pad": lambda r: (
        F.pad(r.x(), (1, 2, -1, 3), value=r.real()),
        F.pad(r.ints(), (0, 1), value=-100),
        F.pad(r.mask(), (1, 0), value=True),
    ),
    "edge_pads": lambda r: [
        F.pad(r.x(2, 2, *r.sizes(n, 3, 4)), r.sizes(2 * n, 0, 2), mode)
        for n in (1, 2, 3)
        for mode in ("reflect", "replicate", "circular")
    ],
    "shuffles": lambda r: (
        F.pixel_shuffle(r.x(r.a, 8, r.b, r.c), 2),
        F.pixel_unshuffle(r.x(r.a, 3, 6), 3),
        F.channel_shuffle(r.x(r.a, 6, r.b), 2),
    ),
    **each(torch, "tril triu", lambda f, r: (f(r.x(), r.size(-2, 2)), f(r.mask()))),
    "diff": lambda r: (r.x().diff(dim=r.dim()), r.x().diff(2, 1, r.x(), r.x())),
    "embedding": lambda r: (
        F.embedding(r.index(r.d), r.x(r.d, r.a), 1),
        F.one_hot(r.index(r.d), r.d),
    ),
    "embedding_bag": bags,
    "index": lambda r: (
        r.x()[r.ints(3, 2, low=-r.a, high=r.a)],
        r.x()[r.index(r.a, 4, 1), :, r.ints(3, low=-r.c, high=r.c)],
        r.x()[:, r.index(r.b, 4), r.index(r.c, 4)],
        r.x()[torch.arange(r.a), r.index(r.b, r.a)],
        r.x()[torch.arange(r.a)[:, None], torch.arange(r.b)],
        r.x()[..., [1, 0]],
    ),
    "index_put": assign_by_index,
    "selects": lambda r: (
        r.x().index_select(1, r.index(r.b, r.d)),
        r.x().take(r.index(8)),
        r.x().gather(1, r.index(r.b, r.a - 1, r.d, r.c)),
        r.x().take_along_dim(r.index(r.c, 1, r.b, 2), 2),
    ),
    "scatter": lambda r: (
        r.x().scatter(1, r.index(r.b, r.a, 1, r.c), r.x(r.a, 1, r.c)),
        r.x().scatter(2, r.index(r.c, 1, r.b - 1, 3), 2.0),
        r.x().scatter_add(0, r.index(r.a), r.x()),
    ),
    "scatter_reduce": scatters,
    "index_writes": lambda r: (
        r.x().index_add(1, r.index(r.b, 5), r.x(r.a, 5, r.c), alpha=2),
        r.x().index_copy(0, r.distinct(r.a, 2), r.x(2, r.b, r.c)),
        r.x().index_fill(2, r.index(r.c, 2), 3),
        r.x().index_reduce(0, r.index(r.a, r.a), r.x(), "mean"),
    ),
    "masked_scatter": lambda r: r.x().masked_scatter(r.mask(r.b, 1), r.x()),
    "aliases": lambda r: (
        aten.alias(r.x()),
        r.x().conj().resolve_conj().resolve_neg(),
        torch.real(r.x()),
        aten._unsafe_view(r.x() * 1, [-1]),
    ),
}
