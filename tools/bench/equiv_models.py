"""What `equiv` decides of the stages of real models, and of faults that are planted in them.

    python tools/bench/model_logs.py logs && python tools/bench/equiv_models.py logs

Each fault changes one statement that an output needs, in the later graph of a pair.
"""

import collections
import random
import re
import subprocess
import tempfile
from pathlib import Path

from harness import command_line, header, row, run

STATEMENT = re.compile(r'^\s+(\w+)(?:: "(.*?)")? = (.*?)(?:;  .*)?$')
OTHER_OP = {"add.Tensor": "sub.Tensor", "sub.Tensor": "add.Tensor", "mul.Tensor": "div.Tensor"}
OTHER_OP |= {"exp.default": "tanh.default", "cos.default": "sin.default"}


def equiv(graphopt: Path, *graphs: object) -> str:
    command = [str(graphopt), "equiv", *map(str, graphs)]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def steps(graphopt: Path, log: Path) -> list[tuple[list[str], str]]:
    """The graphs and the verdict of each step in which PyTorch rewrites, the joint's first."""
    lines = [line.split(": ") for line in equiv(graphopt, log).splitlines()]
    return [
        ([f"{log}:{n}" for n in re.findall(r"(\d+) [a-z]", step)], verdict)
        for step, verdict in lines
        if "joint" in step or " post-grad" in step
    ]


def plant(text: str, rng: random.Random) -> tuple[str, str]:
    """The kind of fault, and the graph with it."""
    lines = [re.sub(r";  .*", "", line) for line in text.splitlines()]
    found = [(i, m) for i, line in enumerate(lines) if (m := STATEMENT.match(line))]
    while True:
        at, (name, annotation, call) = (choice := rng.choice(found))[0], choice[1].groups()
        op = ".".join(call.split("(")[0].split(".")[-2:])
        operands = [m for i, m in found if i < at and re.search(rf"[(, \[]{m[1]}[,)\]]", call)]
        kind = rng.choice(["op", "constant", "operand", "write"])
        if kind == "op" and op in OTHER_OP and str(annotation).startswith(("f", "bf")):
            changed = call.replace(op, OTHER_OP[op], 1)
        elif kind == "constant" and (number := re.search(r", (-?\d+\.\d+(e-?\d+)?)\)$", call)):
            changed = call.replace(number[0], f", {float(number[1]) * 1.5 + 0.125})")
        elif kind == "operand" and operands and op.split(".")[0] in ("mm", "bmm", "addmm", "mul"):
            old = rng.choice(operands)
            alike = [m for i, m in found if i < at and m[2] == old[2] and m[3] != old[3]]
            if not old[2] or not alike:
                continue
            changed = re.sub(rf"\b{old[1]}\b(?=[,)])", rng.choice(alike)[1], call, count=1)
        elif kind == "write" and op in OTHER_OP and operands and operands[0][2] == annotation:
            used_later = rf"[(, \[]{operands[0][1]}[,)\]]"
            if f"({operands[0][1]}" not in call or not re.search(
                used_later, "".join(lines[at + 1 :])
            ):
                continue
            changed = call.replace(op, op.replace(".", "_."), 1)
        else:
            continue
        lines[at] = lines[at].replace(call, changed)
        return f"{kind} of {name}", "\n".join(lines) + "\n"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--faults", type=int, default=20, help="for each model")
    parser.add_argument("--keep", type=Path, help="a folder for the faults that are not refuted")
    args = parser.parse_args()

    header("Model", "Joint and halves", "Post-grad", "Faults refuted", "Undecided", "Accepted")
    for log in sorted(args.logs.glob("*.log")):
        stages, verdicts = zip(*steps(args.graphopt, log), strict=True)
        rng = random.Random(log.stem)
        outcomes: collections.Counter[str] = collections.Counter()
        for number in range(args.faults):
            graphs = list(rng.choice([stages[0], rng.choice(stages)]))
            index = rng.randrange(1, len(graphs))
            kind, text = plant(run(args.graphopt, "--emit=fx", graphs[index]).output.decode(), rng)
            with tempfile.NamedTemporaryFile("w") as file:
                file.write(text)
                file.flush()
                graphs[index] = file.name
                outcome = equiv(args.graphopt, *graphs).split()[0]
            outcomes[outcome] += 1
            if args.keep and outcome != "not":
                graphs[index] = str(args.keep / f"{log.stem}-{number}.py")
                Path(graphs[index]).write_text(f"# {outcome}, {kind}: {' '.join(graphs)}\n{text}")
        words = [verdict.replace("equivalent up", "up") for verdict in verdicts]
        counts = (outcomes[first] for first in ("not", "undecided", "equivalent"))
        row(log.stem, words[0], "; ".join(dict.fromkeys(words[1:])), *counts)


if __name__ == "__main__":
    main()
