"""Partitioning through the bridge, translation included, beside PyTorch's partitioner.

    python tools/bench/bridge.py [--layers 32]

Both get the joint graph of a Llama with the 8B model's sizes, traced on fake tensors, as Inductor
hands it over. Times are CPU seconds, the least of several rounds taken in turn.
"""

import argparse
import contextlib
import gc
import time
from typing import Any

import torch
import transformers
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule

from graphopt.torch import Session
from graphopt.torch.hooks import Partitioner


class Finished(BaseException):
    """Ends the compile once the partitioners have run."""


def copy_of(joint: GraphModule) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(joint.graph, {})).meta = dict(joint.graph.output_node().meta)
    return GraphModule(joint, graph)


class Timer(CustomPartitionerFn):
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def uuid(self) -> None:
        return None

    def __call__(self, joint: GraphModule, inputs: Any, **kwargs: Any) -> Any:
        partitioners = {
            "PyTorch": min_cut_rematerialization_partition,
            "graphopt": Partitioner(Session({}, strict=True), None),
        }
        best = dict.fromkeys(partitioners, float("inf"))
        for name, partition in list(partitioners.items()) * self.rounds:
            graph = copy_of(joint)
            gc.collect()
            start = time.process_time()
            partition(graph, inputs, **kwargs)
            best[name] = min(best[name], time.process_time() - start)
        print(f"PyTorch {torch.__version__}, {len(joint.graph.nodes)} nodes")
        for name, seconds in best.items():
            print(f"{name:9}{seconds:7.3f} s")
        print(f"{best['PyTorch'] / best['graphopt']:.1f} times faster")
        raise Finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    sizes = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    settings = transformers.LlamaConfig(num_hidden_layers=options.layers, use_cache=False, **sizes)
    torch._functorch.config.enable_autograd_cache = False
    config.custom_partitioner_fn = Timer(options.rounds)
    with FakeTensorMode(allow_non_fake_inputs=True), contextlib.suppress(Finished):
        torch.set_default_dtype(torch.bfloat16)
        model = transformers.LlamaForCausalLM(settings)
        torch.set_default_dtype(torch.float32)
        tokens = torch.zeros(1, 4096, dtype=torch.int64)
        torch.compile(lambda: model(input_ids=tokens, labels=tokens).loss, fullgraph=True)()


if __name__ == "__main__":
    main()
