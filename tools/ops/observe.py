"""Checks the op table and the storage analysis against what PyTorch's ops really do.

    python tools/ops/observe.py build/tools/ops/op-facts [--sample N] [--seed S] [NAME...]

It runs the samples of PyTorch's op database, down to the ATen calls that they make, and every op of
the table whose arguments can be guessed from its schema. Each call runs again with an operand at
another offset, with gaps, in another order, and with a conjugate or negative bit. The status is 1
if graphopt says anything of a call that it contradicts.
"""

import argparse
import collections
import gc
import multiprocessing
import random
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import calls
import claims
import compare
import experiments
import torch

# Most sources call the same few helper ops, so each op has a quota: in one source, and in all.
CALLS_IN_A_SOURCE, CALLS_IN_ALL = 6, 24
VARIED_OPERANDS = 3
SECONDS_FOR_A_SOURCE = 30


@dataclass
class Findings:
    ops: collections.Counter[str] = field(default_factory=collections.Counter)  # calls, by op
    runs: int = 0
    differences: dict[tuple[str, str], str] = field(default_factory=dict)  # with an example

    def add(self, other: "Findings") -> None:
        self.ops += other.ops
        self.runs += other.runs
        for (op, text), example in other.differences.items():
            if (op, text) not in self.differences:
                self.differences[op, text] = example
                print(f"{op} {text}: {example}", flush=True)

    def note(self, call: calls.Call, differences: Iterator[str]) -> None:
        for text in differences:
            self.differences.setdefault((str(call.op), text), _describe(call))


def _describe(call: calls.Call) -> str:
    brief = call.map(
        lambda _, t: f"{t.dtype}{list(t.shape)}{list(t.stride())}+{t.storage_offset()}"
    )
    return f"{brief.args} {brief.kwargs}".replace("torch.", "").replace("'", "")


def _chosen(found: list[calls.Call], earlier: Findings) -> list[experiments.Run]:
    """Runs of a few calls of each op, no two alike."""
    counts: collections.Counter[str] = collections.Counter()
    runs, seen = [], set()
    for call in found:
        name = str(call.op)
        if counts[name] >= CALLS_IN_A_SOURCE or earlier.ops[name] >= CALLS_IN_ALL:
            continue
        if (key := (name, _describe(call))) not in seen and (done := experiments.run(call)):
            seen.add(key)
            counts[name] += 1
            runs.append(done)
    return runs


def _variants(base: experiments.Run) -> Iterator[tuple[str, int, experiments.Run | None]]:
    for position, operand in enumerate(base.call.operands()[:VARIED_OPERANDS]):
        for change, lay_out in experiments.LAYOUTS.items():
            if (laid := lay_out(operand)) is not None:
                call = experiments.with_operand(base.call, position, laid)
                yield change, position, experiments.run(call)


def examine(program: Path, source: calls.Source, seed: str, earlier: Findings) -> Findings:
    rng = random.Random(seed)
    torch.manual_seed(rng.getrandbits(32))
    made = list(source(rng))
    rng.shuffle(made)
    bases = _chosen(made, earlier)
    variants = [list(_variants(base)) for base in bases]
    runs = bases + [done for some in variants for *_, done in some if done]
    found = Findings(collections.Counter(str(base.call.op) for base in bases), len(runs))
    said = claims.ask(program, runs) if runs else []
    for done, claimed in zip(runs, said, strict=True):
        if claimed.call["known"]:
            found.note(done.call, compare.effects(done, claimed))
            found.note(done.call, compare.aliases(done, claimed))
            found.note(done.call, compare.placements(claimed))
    for base, claimed, some in zip(bases, said, variants, strict=False):
        again = experiments.run(base.call)
        repeats = again and experiments.agree(base.values, again.values)
        if claimed.call["known"] and repeats and not claimed.call["uninitialized"]:
            found.note(base.call, compare.flops(base, claimed))
            found.note(base.call, compare.unread_operand(base, claimed))
            found.note(base.call, compare.twin(base, claimed))
            for variant in some:
                found.note(base.call, compare.layout(base, claimed, *variant))
    return found


def examine_apart(
    program: Path, source: calls.Source, seed: str, earlier: Findings
) -> Findings | None:
    """In a process of its own, since a guessed argument can crash PyTorch. None if it did."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        try:
            sender.send(examine(program, source, seed, earlier))
        except Exception as error:
            sender.send(Findings(differences={(seed, "could not be examined"): repr(error)}))

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS_FOR_A_SOURCE) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", type=Path, help="the built op-facts")
    parser.add_argument("names", nargs="*", help="entries of the database, or ops, to examine")
    parser.add_argument("--sample", type=int, help="add so many entries and as many ops, at random")
    parser.add_argument("--seed", default="0")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which also fills empty tensors

    total, crashed, counts = Findings(), [], []
    kinds = calls.database(samples=4), calls.schemas()
    gc.freeze()  # or every child would copy PyTorch's objects in order to scan them
    if unknown := set(options.names).difference(*kinds):
        parser.error(f"no such entry or op: {', '.join(sorted(unknown))}")
    for sources in kinds:
        names = [name for name in options.names if name in sources]
        if options.sample:
            names += random.Random(options.seed).sample(sorted(sources), options.sample)
        elif not options.names:
            names = [name for name in sources if name not in total.ops]
        counts.append(len(names))
        for name in names:
            found = examine_apart(options.program, sources[name], f"{options.seed} {name}", total)
            crashed += [] if found else [name]
            total.add(found or Findings())
    gc.unfreeze()
    if crashed:
        print("PyTorch crashed or hung on:", *crashed)
    print(
        f"{counts[0]} database entries and {counts[1]} schemas: {len(total.ops)} ops, "
        f"{total.ops.total()} calls, {total.runs} runs, {len(total.differences)} differences"
    )
    return bool(total.differences)


if __name__ == "__main__":
    sys.exit(main())
