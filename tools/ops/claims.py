"""Asks op-facts what graphopt says of calls that have been run."""

import json
import operator
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from calls import duplicate, is_plain
from experiments import Run

import graphopt.fx

Facts = dict[str, Any]


@dataclass
class Claims:
    call: Facts
    operands: list[Facts]
    results: list[tuple[torch.Tensor, Facts]]


def _add_results(node: torch.fx.Node, value: Any) -> list[tuple[torch.Tensor, torch.fx.Node]]:
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return []
        # As in a text dump, the type does not give away a conjugate or negative bit.
        node.meta["val"] = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
        return [(value, node)]
    found = []
    for i, item in enumerate(value if isinstance(value, list | tuple) else ()):
        if isinstance(item, torch.Tensor | list):
            found += _add_results(node.graph.call_function(operator.getitem, (node, i)), item)
    return found


def _hide_offsets(document: dict[str, Any]) -> None:
    """So that the analysis has to work out where each result lies."""
    types = document.get("types", [])
    for node in document["graphs"][-1]["nodes"]:
        if node["op"] != "input" and "type" in node:
            types.append({**types[node["type"]], "offset": "?"})
            node["type"] = len(types) - 1


def ask(program: Path, runs: list[Run]) -> list[Claims]:
    """One graph holds all the calls, each with inputs of its own."""
    graph = torch.fx.Graph()
    nodes: list[Any] = []
    for run in runs:
        inputs = [graph.placeholder(f"x{len(nodes)}_{i}") for i in range(len(run.operands))]
        for node, tensor in zip(inputs, run.call.operands(), strict=True):
            node.meta["val"] = duplicate(tensor)
        call = run.call.map(lambda i, _, inputs=inputs: inputs[i])  # type: ignore[misc]
        node = graph.create_node("call_function", call.op, call.args, call.kwargs, f"c{len(nodes)}")
        nodes.append((node, inputs, _add_results(node, run.result)))
    graph.output(())
    module = torch.nn.Module()
    module.graph = graph
    document = json.loads(graphopt.fx.encode(module).text())
    _hide_offsets(document)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(json.dumps(document))
        file.flush()
        done = subprocess.run([program, file.name], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"graphopt refuses the calls: {done.stderr[:400]}")
    facts = {entry["name"]: entry for entry in map(json.loads, done.stdout.splitlines())}
    return [
        Claims(
            facts[node.name],
            [facts[operand.name] for operand in inputs],
            [(tensor, facts[result.name]) for tensor, result in results],
        )
        for node, inputs, results in nodes
    ]
