"""Takes a program for a joint graph, with its last input as the tangent, and runs its halves."""

import json
from dataclasses import dataclass

from torch import Tensor

from . import execute
from .breakage import operands_of


@dataclass(frozen=True)
class Joint:
    graph: str  # JSON
    order: list[int]  # the program's outputs, as the joint returns them
    forward_outputs: int


def make_joint(text: str) -> Joint | None:
    """None if the last input cannot be a tangent, or the backward would draw out of turn."""
    module = json.loads(text)
    graph = module["graphs"][0]
    nodes = graph["nodes"]
    inputs = [node for node in nodes if node["op"] == "input"]
    tangent, outputs = inputs[-1], nodes[-1]["args"]
    late = {tangent["name"]}
    for node in nodes:
        if not late.isdisjoint(operands_of(node)):
            late.add(node["name"])
            if "rand" in node["op"]:
                return None
    order = sorted(range(len(outputs)), key=lambda i: outputs[i][1:] in late)
    count = sum(name[1:] not in late for name in outputs)
    # AOTAutograd merges inputs that overlap before it traces a write to one.
    if len(inputs) < 2 or not 0 < count < len(outputs) or any("storage" in n for n in inputs):
        return None
    tangent["role"] = "tangent"
    nodes[-1]["args"] = [outputs[i] for i in order]
    graph |= {"kind": "joint", "num_fwd_outputs": count}
    return Joint(json.dumps(module), order, count)


def run_halves(joint: Joint, forward: str, backward: str, inputs: list[Tensor]) -> list[Tensor]:
    """The program's outputs, then its inputs."""
    returned = execute.run(forward, inputs[:-1])[: 1 - len(inputs)]
    given = [*returned[joint.forward_outputs :], inputs[-1]]
    outputs = [*returned[: joint.forward_outputs], *execute.forward_of(backward)(None, *given)]
    return [outputs[joint.order.index(i)] for i in range(len(outputs))] + inputs
