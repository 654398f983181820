"""Checks graphopt against eager PyTorch on generated programs. Exits with 1 on any finding."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import torch

from . import ROOT
from .check import Checker, make_case, transform


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.generate.programs", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument(
        "--dynamic",
        action="store_true",
        help="also trace each functional program with dynamic shapes, which is slow",
    )
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program and its graphs")
    parser.add_argument("-o", type=Path, metavar="DIR", help="where findings are kept")
    args = parser.parse_args()
    os.environ.setdefault("GRAPHOPT_LIBRARY", str(ROOT / "build" / "libgraphopt.so"))
    torch.set_num_threads(1)

    if args.show is not None:
        case = make_case(args.show)
        print(case.program.source)
        for passes in ("", "remove-clones,reinplace"):
            print(transform(case.graph, passes, check="false")[1])
        return 0

    folder = args.o or Path(tempfile.mkdtemp(prefix="graphopt-programs-"))
    folder.mkdir(parents=True, exist_ok=True)
    checker = Checker(folder)
    start = time.process_time()
    for seed in range(args.first, args.first + args.count):
        known = len(checker.failures)
        case = checker.check(seed)
        if args.dynamic and case.functional:
            checker.check_symbolic(case)
        if len(checker.failures) > known:
            print(*checker.failures[known:], sep="\n", flush=True)
    for name, count in sorted(checker.counts.items()):
        print(f"{count:>12,}  {name}")
    print(f"{len(checker.failures):>12,}  findings, kept in {folder}")
    print(f"{time.process_time() - start:>12.1f}  seconds of CPU")
    return 1 if checker.failures else 0


sys.exit(main())
