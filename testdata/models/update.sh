#!/bin/sh
# Captures NAME.json from each NAME.py here. $PYTHON must have PyTorch.
# The fused files need a GPU: `tools/bench/cuda/fused.py --keep DIR example` makes them.
set -eu
cd "$(dirname "$0")"
graphs=$(mktemp -d)
trap 'rm -r "$graphs"' EXIT
for script in *.py; do
    PYTHONPATH=../../tools/python "${PYTHON:-python3}" -m graphopt.capture -o "$graphs" \
        --no-codegen "$script"
    mv "$graphs/000-joint.json" "${script%.py}.json"
done
