"""Runs the export of docs/tune_your_model.md into a folder, so that CI needs no PyTorch."""

import argparse
import contextlib
import re
from pathlib import Path

from .archives import shrink

PAGE = Path(__file__).resolve().parents[2] / "docs/tune_your_model.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)[0], {})
        shrink(Path("model.pt2"))


if __name__ == "__main__":
    main()
