#!/bin/sh
# For developers: a trial fails somewhere, and you find out why from its folder alone.
# Run it in an empty folder, with Shakedown's programs on the PATH.
set -eu

echo "== A trial whose learning rate is far too high fails, and leaves a result"
shakedown pack --out trial --model mlp --layers 3 --dimension 64 --optimizer sgd --learning_rate 1e8
if shakedown-trial --rank 0 --device_id 0 --ctx_filename trial/profile_ctx.0; then exit 1; fi

echo "== Does it recur here?"
if shakedown replay trial --as_recorded; then exit 1; fi

echo "== Which op gives the first value that is not finite? Its inputs are saved in debug/"
if shakedown replay trial --check_numerics --out debug; then exit 1; fi
ls debug/bad_op_inputs.0

echo "== What does the trial run?"
shakedown inspect trial >trial.txt
head -n 20 trial.txt
