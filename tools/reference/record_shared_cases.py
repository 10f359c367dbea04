"""Records what Paddle computes from real programs in ../shared that come with no answer.

Paddle 2 runs the two ProgramDescs, and Paddle 3 the PIR program. The programs stay where they are.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import paddle


def waves(shape: list[int], pace: float) -> np.ndarray:
    """Numbers that the test can make too."""
    steps = np.arange(np.prod(shape), dtype="float64")
    return np.cos(pace * steps + steps * steps % 7).astype("float32").reshape(shape)


def blazeface(shared: Path) -> Any:
    executor = paddle.static.Executor(paddle.CPUPlace())
    folder = shared / "cases" / "blazeface"
    program = paddle.static.Program.parse_from_string((folder / "__model__").read_bytes())
    paddle.distributed.io.load_persistables(executor, str(folder), program)
    fetched = [op.input("X")[0] for op in program.global_block().ops if op.type == "fetch"]
    feed = {"image": 2 * waves([2, 3, 96, 128], 0.013)}
    rows = np.array(executor.run(program, feed, fetched, return_numpy=False)[0])
    return {
        "rows": len(rows),
        "sums": rows.sum(0, "float64").tolist(),
        "first": rows[:20].ravel().tolist(),
    }


def mobilenet_int8(shared: Path) -> Any:
    """Only Paddle's inference library with oneDNN knows a convolution's fused activation."""
    model = (shared / "cases" / "mobilenet_int8" / "int8_infer.pdmodel").read_bytes()
    program = paddle.static.Program.parse_from_string(model)
    block = program.global_block()
    for variable in block.vars.values():
        if variable.persistable and variable.name not in ("feed", "fetch"):
            shape = list(variable.shape)
            scale = 2 / np.sqrt(np.prod(shape[1:] if len(shape) == 4 else shape[:1]))
            tensor = paddle.static.global_scope().var(variable.name).get_tensor()
            tensor.set(waves(shape, 0.7) * np.float32(scale), paddle.CPUPlace())
    for op in block.ops:
        if op.type == "conv2d":
            op.desc.set_type("fused_conv2d")
            op.desc._set_bool_attr("use_mkldnn", True)
    program = paddle.static.Program.parse_from_string(program.desc.serialize_to_string())
    fetched = [op.input("X")[0] for op in block.ops if op.type == "fetch"]
    feed = {"x": waves([1, 3, 224, 224], 0.013)}
    return paddle.static.Executor(paddle.CPUPlace()).run(program, feed, fetched)[0][0].tolist()


def pir_ifelse(shared: Path) -> Any:
    program = paddle.static.Program()
    paddle.base.core.deserialize_pir_program(
        str(shared / "programs" / "pir_ifelse" / "model.json"), program
    )
    fetches = [op for op in program.global_block().ops if op.name() == "pd_op.fetch"]
    values = {op.attrs()["name"]: op.operand_source(0) for op in fetches}
    # The executor adds fetch ops of its own.
    for op in fetches:
        op.erase()
    executor = paddle.static.Executor(paddle.CPUPlace())
    rows = []
    for first, second in itertools.product((0, 1, 2), (1, 5)):
        feed = {"0": np.array(first), "1": np.array(second)}
        outputs = executor.run(program, feed, [*values.values()])
        rows.append(
            {
                "inputs": [first, second],
                "outputs": dict(zip(values, map(int, outputs), strict=True)),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if not (arguments.shared / "cases").is_dir():
        print(f"skipped, since {arguments.shared} is absent")
        return
    paddle.enable_static()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for case in [pir_ifelse] if paddle.framework.use_pir_api() else [blazeface, mobilenet_int8]:
        text = json.dumps(case(arguments.shared))
        rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.7g}"))
        (arguments.folder / f"{case.__name__}.json").write_text(json.dumps(rounded) + "\n")


if __name__ == "__main__":
    main()
