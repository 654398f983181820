"""Runs generated programs through torch.compile, with graphopt and without, against eager PyTorch.

Exits with 1 if stock PyTorch gets a program right and graphopt does not.
"""

import argparse
import collections
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from .. import ROOT
from .source import generate
from .verdict import BY_FALLBACK, RIGHT
from .worker import Worker


def is_right(answer: str) -> bool:
    return answer in (RIGHT, BY_FALLBACK)


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument(
        "--stock", choices=["always", "if-wrong"], default="always", help="when stock PyTorch runs"
    )
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program, as a script")
    parser.add_argument("-o", type=Path, default=os.devnull, help="a JSON line for each program")
    args = parser.parse_args()
    os.environ.setdefault("GRAPHOPT_LIBRARY", str(ROOT / "build" / "libgraphopt.so"))
    if args.show is not None:
        print(generate(args.show).standalone(args.device))
        return 0

    workers: SimpleQueue[Worker] = SimpleQueue()
    for _ in range(args.jobs):
        workers.put(Worker(args.device))
    deadline = time.monotonic() + args.seconds

    def judge(seed: int) -> dict[str, str]:
        if time.monotonic() > deadline:
            return {}
        worker = workers.get()
        found = {"graphopt": worker.ask(seed, "graphopt")}
        if args.stock == "always" or not is_right(found["graphopt"]):
            found["stock"] = worker.ask(seed, "stock")
        if not any(map(is_right, found.values())):  # is it wrong before any of Inductor's passes?
            found["aot_eager"] = worker.ask(seed, "aot_eager")
        workers.put(worker)
        return found

    counts: collections.Counter[str] = collections.Counter()
    seeds = range(args.first, args.first + args.count)
    with ThreadPoolExecutor(args.jobs) as pool, args.o.open("w") as log:
        for seed, found in zip(seeds, pool.map(judge, seeds), strict=True):
            if not found:
                continue
            print(json.dumps({"seed": seed, **found}), file=log, flush=True)
            counts.update(f"{name}: {answer.split(':')[0]}" for name, answer in found.items())
            counts["graphopt: of the right, by fallback"] += found["graphopt"] == BY_FALLBACK
            if not is_right(found["graphopt"]) and found["stock"] == RIGHT:
                counts["only graphopt is wrong"] += 1
                print(f"seed {seed}: {found['graphopt']}", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:>8,}  {name}")
    return 1 if counts["only graphopt is wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
