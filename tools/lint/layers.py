"""Checks that #includes point one way. docs/architecture.md draws the same layers."""

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each layer, and the layers directly below it. It may include anything that it can reach.
BELOW: dict[str, list[str]] = {
    "src/support": [],
    "src/solve": ["src/support"],
    "src/ir": ["src/support"],
    "src/shape": ["src/ir"],
    "src/triton": ["src/ir"],
    "src/analysis": ["src/shape"],
    "src/rewrite": ["src/analysis"],
    "src/target": ["src/analysis"],
    "src/check": ["src/rewrite", "src/triton"],
    "src/read": ["src/rewrite"],
    "src/write": ["src/check", "src/target", "src/solve"],
    "src/draw": ["src/write"],
    "passes": ["src/check", "src/target", "src/solve"],
    "src/pipeline": ["passes", "src/read", "src/write"],
    "include/graphopt": [],
    "src/api": ["src/pipeline", "include/graphopt"],
    "tools/graphopt": ["src/api", "src/draw"],
}
GRAPHVIZ = re.compile(r"(graphviz/)?(cgraph|gvc)\.h")
# How PyTorch's wrappers spell their keywords is known to one file. The rest use ir/call.h.
DECODER = ROOT / "src/ir/call.c"
WRAPPER_KEYWORD = re.compile(
    r'"(kernel_idx|constant_args_idx|tensors_to_clone|tensor_bases|launch_kwargs|_all_bases'
    r'|_?base_index|_?slice_(dim|start|end)|_storage_offset)"'
)


def reach(layer: str) -> set[str]:
    return {layer}.union(*(reach(lower) for lower in BELOW[layer]))


def layer_of(header: str) -> str | None:
    paths = [f"{prefix}{header}" for prefix in ("", "src/", "include/")]
    return next((x for x in BELOW for path in paths if path.startswith(x + "/")), None)


def violations(layer: str) -> list[str]:
    found = []
    for path in sorted((ROOT / layer).rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (keyword := WRAPPER_KEYWORD.search(line)) and path != DECODER:
                found.append(f"{path.relative_to(ROOT)}:{number}: {keyword[0]} belongs in call.c")
            if not (include := re.match(r'#include ["<](.*)[">]', line)):
                continue
            header = include[1]
            used = "src/draw" if GRAPHVIZ.fullmatch(header) else layer_of(header)
            if ".." in header or (used and used not in reach(layer)):
                place = f"{path.relative_to(ROOT)}:{number}"
                found.append(f"{place}: {layer} may not include {header}")
    return found


def circles() -> list[str]:
    """x.c and x.h count as one, so x.c may not include y.h if y.c includes x.h."""
    uses: dict[str, set[str]] = {}
    for path in sorted(path for layer in BELOW for path in (ROOT / layer).rglob("*.[ch]")):
        unit = str(path.relative_to(ROOT).with_suffix("")).removeprefix("src/")
        included = re.findall(r'^#include "(.*)\.h"', path.read_text(), re.MULTILINE)
        uses.setdefault(unit, set()).update(set(included) - {unit})
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return ["these include each other in a circle: " + " -> ".join(reversed(error.args[1]))]
    return []


def main() -> None:
    found = [violation for layer in BELOW for violation in violations(layer)] + circles()
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
