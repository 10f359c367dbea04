"""What a generator of random cases is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Shape = list[int]


@dataclass
class Known:
    """An input that the program itself computes, so that it can stand in for an attribute."""

    array: np.ndarray


@dataclass
class Case:
    """One op with its inputs. Every float input is given a gradient, where the op has one."""

    inputs: dict[str, np.ndarray | Known | Sequence[np.ndarray | Known]]
    attributes: dict[str, object] = field(default_factory=dict)
    # Attributes that the program holds as variables.
    tensor_attributes: dict[str, Known | list[Known]] = field(default_factory=dict)
    # The number of tensors in an output that has several, or that is optional.
    counts: dict[str, int] = field(default_factory=dict)
    # Outputs that are written to the variable of an input.
    in_place: dict[str, str] = field(default_factory=dict)
    # Outputs that Paddle leaves unwritten here.
    unwritten: Sequence[str] = ()
    # Float inputs that Paddle gives no gradient.
    constants: Sequence[str] = ()
    # The output that the gradient flows into, if it is not the first.
    differentiated: str = ""
    # The numbers are drawn, so only their distribution can be compared.
    drawn: bool = False


class Draw:
    """Seeded random choices. Ranges include both ends."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.random = np.random.default_rng(seed)

    def integer(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low: float, high: float) -> float:
        return float(np.float32(self.random.uniform(low, high)))

    def flag(self) -> bool:
        return self.integer(0, 1) == 1

    def choice(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def sample(self, limit: int, count: int) -> list[int]:
        """Different numbers below the limit, in any order."""
        return [int(number) for number in self.random.permutation(limit)[:count]]

    def shape(self, least_rank: int = 1, most_rank: int = 4) -> Shape:
        """Mostly small sizes, and sometimes one that is longer than a vector register."""
        shape = self.integers(self.integer(least_rank, most_rank), 1, 6)
        if shape and self.flag():
            shape[self.integer(0, len(shape) - 1)] = self.integer(7, 70)
        return shape

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def floats(self, shape: Shape, low: float = -2, high: float = 2) -> np.ndarray:
        return np.asarray(self.random.uniform(low, high, shape), np.float32)

    def ids(self, shape: Shape, limit: int, dtype: str = "int64", low: int = 0) -> np.ndarray:
        return np.asarray(self.random.integers(low, limit, shape), dtype)

    def dtype(self) -> str:
        return self.choice("float32", "float32", "float32", "int32", "int64")

    def index_dtype(self) -> str:
        return self.choice("int32", "int64")

    def tensor(self, shape: Shape, dtype: str = "") -> np.ndarray:
        dtype = dtype or self.dtype()
        if dtype.startswith("float"):
            return self.floats(shape).astype(dtype)
        return self.ids(shape, 2, dtype) if dtype == "bool" else self.ids(shape, 10, dtype, -9)

    def distinct(self, shape: Shape, dtype: str = "float32") -> np.ndarray:
        """No two elements are equal, so that an order is unique."""
        size = int(np.prod(shape))
        return (self.random.permutation(size) - size // 2).reshape(shape).astype(dtype)

    def chances(self, shape: Shape, axis: int = -1) -> np.ndarray:
        weights = self.floats(shape, 0.1, 1)
        return weights / weights.sum(axis, keepdims=True)

    def sizes(self, case: Case, name: str, values: list[int], whole: str, parts: str = "") -> None:
        """Gives a list as the attribute, as one tensor, or as a tensor for each entry."""
        form = self.choice("", whole, parts) if values else ""
        unknown = [1 if whole == "ShapeTensor" else -1] * len(values)
        # The attribute is wrong where a tensor overrides it, but Paddle must still accept it.
        case.attributes[name] = unknown if form else values
        if form and form == whole:
            case.inputs[whole] = known(values)
        elif form:
            case.inputs[parts] = [known([value]) for value in values]


def known(values: object, dtype: str = "int32") -> Known:
    return Known(np.array(values, dtype))


DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6}

Generator = Callable[[Draw, str], Case]
GENERATORS: dict[str, Generator] = {}


def generates(*ops: str) -> Callable[[Generator], Generator]:
    """Makes the function the generator of these op types. It is told which one is wanted."""

    def register(generator: Generator) -> Generator:
        GENERATORS.update(dict.fromkeys(ops, generator))
        return generator

    return register
