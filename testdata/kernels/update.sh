#!/bin/sh
# Captures NAME.json from each script here that compiles a function. $PYTHON must have PyTorch,
# and libgraphopt.so must be built: it adds the kernels' keys.
set -eu
cd "$(dirname "$0")"
export GRAPHOPT_LIBRARY="${GRAPHOPT_LIBRARY:-$PWD/../../build/libgraphopt.so}"
test -e "$GRAPHOPT_LIBRARY"
graphs=$(mktemp -d)
trap 'rm -r "$graphs"' EXIT
for name in softmax gated_mlp overwrite; do
    PYTHONPATH=../../tools/python "${PYTHON:-python3}" -m graphopt.capture -o "$graphs" \
        --no-codegen "$name.py"
    mv "$graphs/000-joint.json" "$name.json"
done
