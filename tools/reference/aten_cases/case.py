"""Turns cases into a module whose loss depends on every element of their results."""

import random
from collections.abc import Callable
from typing import Any

import torch


class Draw:
    """Gives a case its sizes and tensors. Given the tensors of one run, it repeats that run."""

    def __init__(self, seed: str, tensors: list[Any] | None = None) -> None:
        self.numbers = random.Random(seed)
        self.replayed = iter(tensors) if tensors is not None else None
        self.tensors: list[Any] = []
        self.a, self.b, self.c, self.d = (self.size() for _ in range(4))

    def size(self, low: int = 2, high: int = 6) -> int:
        return self.numbers.randint(low, high)

    def sizes(self, count: int, low: int = 2, high: int = 6) -> list[int]:
        return [self.size(low, high) for _ in range(count)]

    def real(self, low: float = 0.2, high: float = 1.8) -> float:
        return self.numbers.uniform(low, high)

    def flag(self) -> bool:
        return self.numbers.random() < 0.5

    def one_of(self, *choices: Any) -> Any:
        return self.numbers.choice(choices)

    def dim(self) -> int:
        return self.size(-3, 2)

    def tensor(self, make: Callable[[], Any]) -> Any:
        self.tensors.append(make() if self.replayed is None else next(self.replayed))
        return self.tensors[-1]

    def x(self, *shape: int, low: float = -2, high: float = 2) -> Any:
        """A tensor that gets a gradient. Like the others, it is [a, b, c] unless given a shape."""
        size = shape or (self.a, self.b, self.c)
        return self.tensor(lambda: torch.nn.Parameter(torch.empty(size).uniform_(low, high)))

    def positive(self, *shape: int) -> Any:
        return self.x(*shape, low=0.3)

    def ints(self, *shape: int, low: int = -9, high: int = 9) -> Any:
        return self.tensor(lambda: torch.randint(low, high, shape or (self.a, self.b, self.c)))

    def index(self, limit: int, *shape: int) -> Any:
        return self.ints(*shape, low=0, high=limit)

    def distinct(self, limit: int, count: int) -> Any:
        return self.tensor(lambda: torch.randperm(limit)[:count].clone())

    def mask(self, *shape: int) -> Any:
        return self.ints(*shape) > 0

    def tied(self, *shape: int) -> Any:
        """Whole numbers, many of them equal, that get a gradient."""
        size = shape or (self.a, self.b, self.c)
        return self.tensor(lambda: torch.nn.Parameter(torch.randint(-2, 3, size).float()))


Case = Callable[[Draw], Any]
Cases = dict[str, Case]


class CaseModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case, seed: str) -> None:
        super().__init__()
        self.case, self.seed = case, seed
        torch.manual_seed(random.Random(seed).getrandbits(32))
        draw = Draw(seed)
        results = self.results(draw)
        self.count = len(draw.tensors)
        weights = [torch.randn(x.shape) / max(x.numel(), 1) ** 0.5 for x in results]
        self.scale = torch.nn.Parameter(torch.ones(()))
        for i, tensor in enumerate(draw.tensors + weights):
            # As floats, the integers are variables and not constants that the importer could read.
            register = self.register_parameter if tensor.requires_grad else self.register_buffer
            register(f"t{i}", tensor if tensor.is_floating_point() else tensor.float())

    def results(self, draw: Draw) -> list[Any]:
        results = self.case(draw)
        return list(results) if isinstance(results, tuple | list) else [results]

    def forward(self) -> Any:
        drawn = [getattr(self, f"t{i}") for i in range(self.count)]
        results = self.results(Draw(self.seed, [x if x.requires_grad else x.long() for x in drawn]))
        weighted = (x.float() * getattr(self, f"t{self.count + i}") for i, x in enumerate(results))
        return self.scale * sum(x.sum() for x in weighted)


class CaseSum(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, cases: Cases, seed: int) -> None:
        super().__init__()
        self.cases = torch.nn.ModuleDict(
            {f"{name}_case": CaseModule(case, f"{name} {seed}") for name, case in cases.items()}
        )

    def forward(self, factor: Any) -> Any:
        return sum(case() for case in self.cases.values()) * factor.sum()
