"""Makes a token file for `--data` from text, with a Hugging Face model's own tokenizer.

pip install transformers
python examples/tokenize_text.py --model smol --out train.bin corpus/*.txt

A text file is one document. In a .jsonl file each line is one, under the key "text". The
end-of-text token follows each document. The output has llm.c's header, which gives the ids' width.
"""

import argparse
import json
import struct
from collections.abc import Iterator
from pathlib import Path

from transformers import AutoTokenizer

HEADER_BYTES = 1024
MOST_TOKENS = 2**31 - 1


def documents(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        if path.suffix == ".jsonl":
            yield from (json.loads(line)["text"] for line in file if line.strip())
        else:
            yield file.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="the model's folder, or its name on the Hub")
    parser.add_argument("--out", required=True, type=Path, help="the token file to make")
    parser.add_argument("files", nargs="+", type=Path, help="UTF-8 text or .jsonl files")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists already")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ending = tokenizer.eos_token_id
    magic, version, code = (20240520, 1, "H") if len(tokenizer) <= 2**16 else (20240801, 7, "I")
    count = 0
    with arguments.out.open("xb") as out:
        try:
            out.write(struct.pack("<2i", magic, version).ljust(HEADER_BYTES, b"\0"))
            for path in arguments.files:
                for text in documents(path):
                    ids = tokenizer.encode(text, verbose=False)
                    if ending is not None and ids[-1:] != [ending]:
                        ids.append(ending)
                    out.write(struct.pack(f"<{len(ids)}{code}", *ids))
                    count += len(ids)
                    if count > MOST_TOKENS:
                        parser.error("too many tokens for one file; --data takes several")
        except BaseException as error:
            arguments.out.unlink()
            error.add_note(f"while reading {path}")
            raise
        out.seek(8)
        out.write(struct.pack("<i", count))
    print(f"{count} tokens in {arguments.out}")


if __name__ == "__main__":
    main()
