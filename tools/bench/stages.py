"""The share of graphopt's stages in a cold torch.compile under a limit.

    python tools/bench/stages.py [--device cuda]

The model is a Llama with the 16 layers of Llama-3.2-1B, and so its graph, but narrow enough to run
anywhere. The compile is the first step with empty caches, less a later step. Times are CPU seconds,
those of the compilers that Inductor starts included.
"""

import argparse
import collections
import os
import tempfile
import time
from typing import Any

import torch
import transformers
from harness import header, row

import graphopt.torch
from graphopt.torch.session import Session


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--max-peak", default="64MiB")
    options = parser.parse_args()
    stages, run = collections.defaultdict[str, float](float), Session.run

    def timed(session: Session, stage: str, *args: Any, **details: Any) -> Any:
        start = time.thread_time()
        result = run(session, stage, *args, **details)
        stages[stage] += time.thread_time() - start
        return result

    Session.run = timed  # type: ignore[assignment, method-assign]
    torch._inductor.config.compile_threads = 1  # a pool's time would not be counted
    sizes = {"hidden_size": 128, "intermediate_size": 512, "vocab_size": 8192}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    settings = transformers.LlamaConfig(
        num_hidden_layers=options.layers, use_cache=False, **sizes, **heads
    )
    model = transformers.LlamaForCausalLM(settings).to(options.device)
    tokens = torch.randint(8192, (4, 256), device=options.device)
    loss = torch.compile(lambda: model(input_ids=tokens, labels=tokens).loss)
    graphopt.torch.enable(max_peak=options.max_peak)
    times = []
    for _ in range(2):  # the plans change only in the third
        start = cpu_seconds()
        loss().backward()
        times.append(cpu_seconds() - start)
        model.zero_grad()
    whole = times[0] - times[1]
    header("Stage", "Seconds", "Share", title=f"PyTorch {torch.__version__}, {options.device}")
    for stage, seconds in (*stages.items(), ("all", sum(stages.values())), ("compile", whole)):
        row(stage, f"{seconds:.2f}", f"{seconds / whole:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        main()
