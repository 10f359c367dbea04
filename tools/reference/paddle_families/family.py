"""What a model of a family is, and how its package is imported."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import numpy as np

Feeds = dict[str, np.ndarray]

# The packages need these for their datasets, plots and metrics, but not to build a model.
UNNEEDED = {
    *("cv2", "scipy", "pycocotools", "tqdm", "requests", "shapely", "terminaltables", "lap"),
    *("motmetrics", "sklearn", "matplotlib", "visualdl", "typeguard", "filelock", "numba"),
    *("prettytable", "skimage", "imageio", "librosa", "easydict", "munch", "natsort", "pandas"),
    *("decord", "av", "SimpleITK", "imgaug", "faiss", "paddlenlp", "lmdb", "pyclipper", "dlib"),
    *("ujson", "zmq", "swig", "colorlog", "psutil", "sahi", "lapx"),
}


class EmptyModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for the modules above, and for `paddle.fluid`, which old packages still import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        unneeded = name.split(".")[0] in UNNEEDED or name.startswith("paddle.fluid")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if unneeded else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        module = MagicMock(__path__=[], __version__="0", __spec__=spec, __name__=spec.name)
        module.Optimizer = object
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(EmptyModules())


def load(name: str, inside: str = "") -> Any:
    """Imports a module without running its parents, most of which import every model they have.

    `inside` is the package whose folder holds it, if it is not on the path itself.
    """
    top, *rest = name.split(".")
    spec = importlib.util.find_spec(inside or top) if top not in sys.modules else None
    if spec and spec.submodule_search_locations:
        folder = Path(spec.submodule_search_locations[0])
        sys.modules[top] = ModuleType(top)
        sys.modules[top].__path__ = [str(folder / top if inside else folder)]
    parent = top
    for part in rest[:-1]:
        child = f"{parent}.{part}"
        if child not in sys.modules:
            sys.modules[child] = ModuleType(child)
            sys.modules[child].__path__ = [str(Path(sys.modules[parent].__path__[0]) / part)]
        parent = child
    return importlib.import_module(name)


@dataclass
class Model:
    make: Callable[[], Any]
    # The shape of each input. Those named in `values` hold these numbers, and others are random.
    shapes: dict[str, list[int]]
    values: Feeds = field(default_factory=dict)
    # Whether the height and the width of an image are saved as dynamic.
    any_size: bool = False
    # Whether the batch is saved as it is.
    fixed_batch: bool = False
    # Whether the answer is the layer's in dynamic mode, where Paddle's executor has a fault.
    eager_answer: bool = False
    # Whether the model takes its inputs as one dict.
    takes_dict: bool = False
    # Rewrites the saved model, given its prefix and its feeds.
    after_saving: Callable[[Path, Feeds], None] | None = None
    # Saves it in place of paddle.jit.save, given the layer, the prefix and the input specs.
    save: Callable[..., None] | None = None


MODELS: dict[str, Model] = {}
