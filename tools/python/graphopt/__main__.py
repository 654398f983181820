"""Runs the graphopt command that the package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = os.environ.get("GRAPHOPT") or str(Path(__file__).parent / "bin" / "graphopt")
    try:
        os.execv(command, ["graphopt", *sys.argv[1:]])
    except OSError as error:
        print(f"graphopt: error: cannot run {command}: {error.strerror}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
