"""Runs the op table's rows on Paddle's own executor, and saves a fingerprint of each output.

The cases are the ProgramDescs and inputs that `export_op_cases` writes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import paddle

# Keep these two in step with MatchesFingerprint in tests/ops/op_table_test.cc.
SAMPLES = 8
FREQUENCIES = (1.0, 2.3)

# update_loss_scaling writes only what changes, so each output must be its input.
SCALING_IN_PLACE = {
    "Out": "X",
    "LossScaling": "PrevLossScaling",
    "OutGoodSteps": "InGoodSteps",
    "OutBadSteps": "InBadSteps",
}
UNUSED_OUTPUTS = {"XShape", "ReserveSpace", "Reserve", "DropoutState"}


def fingerprint(array: np.ndarray) -> dict[str, object]:
    """A few elements, and sums that move when any one element does."""
    flat = array.astype(np.float64).ravel()
    count = min(SAMPLES, flat.size)
    samples = flat[np.arange(count) * flat.size // count]
    sums = [flat @ np.cos(frequency * np.arange(flat.size)) for frequency in FREQUENCIES]
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "values": [float(f"{number:.8g}") for number in [*samples, *sums]],
    }


def meet_paddles_conventions(program: paddle.static.Program, outputs: list[str]) -> None:
    """Paddle insists on outputs and hints that we leave out, and on updating state in place."""
    block = program.global_block()
    for op in block.ops:
        proto = paddle.base.framework.OpProtoHolder.instance().get_op_proto(op.type)
        for slot in UNUSED_OUTPUTS & {output.name for output in proto.outputs}:
            op.desc.set_output(slot, [block.create_var(dtype="float32").name])
        if op.type == "strided_slice":
            op._set_attr("infer_flags", [1] * len(op.attr("axes")))
        if op.type == "unstack":
            op._set_attr("num", len(op.output("Y")))
        for slot in ("Mean", "Variance") if op.type == "batch_norm" else ():
            (updated,) = op.output(f"{slot}Out")
            outputs[:] = [op.input(slot)[0] if name == updated else name for name in outputs]
            op.desc.set_output(f"{slot}Out", op.input(slot))
        for output, slot in SCALING_IN_PLACE.items() if op.type == "update_loss_scaling" else ():
            renamed = dict(zip(op.output(output), op.input(slot), strict=True))
            outputs[:] = [renamed.get(name, name) for name in outputs]
            op.desc.set_output(output, op.input(slot))


def run_case(folder: Path) -> list[dict[str, object]]:
    program = paddle.static.Program.parse_from_string((folder / "program").read_bytes())
    names = (folder / "outputs").read_text().split()
    meet_paddles_conventions(program, names)
    outputs = paddle.static.Executor(paddle.CPUPlace()).run(
        program,
        feed={path.stem: np.load(path) for path in folder.glob("*.npy")},
        fetch_list=names,
    )
    return [fingerprint(output) for output in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("record", type=Path)
    arguments = parser.parse_args()
    paddle.enable_static()

    # One line a row, so that the file diffs well.
    lines = []
    for folder in sorted(arguments.cases.iterdir()):
        row = (folder / "row").read_text()
        try:
            lines.append(f"{json.dumps(row)}: {json.dumps(run_case(folder), allow_nan=False)}")
        except Exception as error:
            error.add_note(f"in the row {row}")
            raise
    rows = ",\n".join(lines)
    arguments.record.write_text(
        f'{{"version": 1, "paddle": "{paddle.__version__}", "rows": {{\n{rows}\n}}}}\n'
    )


if __name__ == "__main__":
    main()
