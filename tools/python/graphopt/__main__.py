"""Runs the graphopt command that the package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = os.environ.get("GRAPHOPT") or str(Path(__file__).parent / "bin" / "graphopt")
    # A chroot with no /proc gives the loader no other way to the libraries beside the command.
    environment = os.environ | {"LD_ORIGIN_PATH": os.path.dirname(command)}
    try:
        os.execve(command, ["graphopt", *sys.argv[1:]], environment)
    except OSError as error:
        print(f"graphopt: error: cannot run {command}: {error.strerror}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
