"""From a script that torch.compile gets wrong to the stage, the cause and a reproducer.

`worker` runs the script. `calls` compares an eager run with a traced one, which shows Dynamo's
faults, and `watch` checks each graph that Dynamo hands on. A fault becomes a `program`, which is a
graph with its inputs, or else a `script`. `ladder` finds its stage and pass, `shrink` reduces it,
and `report` writes it. `journal` carries the work past a crash.
"""

import sys

from graphopt.triage import journal


def say(message: str) -> None:
    if not journal.is_replaying():
        print(f"graphopt.triage: {message}", file=sys.__stderr__, flush=True)
