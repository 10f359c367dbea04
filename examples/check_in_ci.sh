#!/bin/sh
# For CI: record what saved programs do, and be told when one does something else.
# Run it in an empty folder, with Shakedown's programs on the PATH.
set -eu

pack() { shakedown pack --overwrite --layers 2 --dimension 64 "$@"; }
pack --out programs/mlp --model mlp
pack --out programs/gpt2 --model gpt2 --seq_len 16 --vocab_size 256 --strategy dp=2

echo "== Once: write shakedown-record.json, which you commit"
shakedown check programs --record

echo "== In each CI run"
shakedown check programs --require_record --junit programs.xml

echo "== A program that has changed fails the check"
pack --out programs/mlp --model mlp --learning_rate 0.01
if shakedown check programs --require_record --junit programs.xml; then exit 1; fi
