"""From a script that torch.compile gets wrong to the stage, the cause and a reproducer.

`worker` runs the script twice. `calls` compares the two runs, which shows Dynamo's faults, and
`watch` checks each graph that Dynamo hands on. A fault becomes a `program`, which is a graph with
its inputs, or else a `script`. `ladder` finds its stage and pass, `shrink` reduces it, and `report`
writes it.
"""

import sys


def say(message: str) -> None:
    print(f"graphopt.triage: {message}", file=sys.__stderr__, flush=True)
