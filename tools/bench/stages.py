"""The share of graphopt's stages in a cold torch.compile under a limit.

    python tools/bench/stages.py [--device cuda]

On a GPU the model is Llama-3.2-1B. On the CPU it has those 16 layers, and so that graph, but is
narrow. A limit compiles twice: in the first step, with empty caches, and in the third, for the plan
that stays. A compile is that step less the next. Times are CPU seconds, those of the compilers that
Inductor starts included.
"""

import argparse
import collections
import os
import tempfile
import time
from typing import Any

import models
import torch
from harness import header, row

import graphopt.torch
from graphopt.torch.session import Session


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    stages, run = collections.defaultdict[str, float](float), Session.run

    def timed(session: Session, stage: str, *args: Any, **details: Any) -> Any:
        start = time.thread_time()
        result = run(session, stage, *args, **details)
        stages[stage] += time.thread_time() - start
        return result

    Session.run = timed  # type: ignore[assignment, method-assign]
    torch._inductor.config.compile_threads = 1  # a pool's time would not be counted
    is_cpu = options.device == "cpu"
    model = models.language_model("narrow" if is_cpu else "llama", options.device)
    tokens = torch.randint(8192, (4, 256) if is_cpu else (8, 2048), device=options.device)
    loss = torch.compile(lambda: model(input_ids=tokens, labels=tokens).loss)
    graphopt.torch.enable(max_peak="32MiB" if is_cpu else "7GiB")

    def step() -> float:
        start = cpu_seconds()
        loss().backward()
        model.zero_grad()
        return cpu_seconds() - start

    whole = 0.0
    for title in "The first compile", "Both compiles":
        whole += step() - step()
        header("Stage", "Seconds", "Share", title=f"{title}, PyTorch {torch.__version__}")
        for stage, seconds in (*stages.items(), ("all", sum(stages.values())), ("compile", whole)):
            row(stage, f"{seconds:.2f}", f"{seconds / whole:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        main()
