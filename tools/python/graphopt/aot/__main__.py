"""python -m graphopt.aot: compiles the kernels in a graph's JSON file."""

import argparse
import gzip
import json
import sys
import warnings
import zlib
from pathlib import Path
from typing import Any

from .table import CompileError, compile_kernels, write_atomically
from .variants import Json


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _lines(items: list[str]) -> str:
    return "[\n" + ",\n".join(items) + "\n]"


def _graph_text(graph: Json) -> str:
    members = [f"{_compact(k)}:{_compact(v)}" for k, v in graph.items() if k != "nodes"]
    members.append('"nodes":' + _lines(list(map(_compact, graph["nodes"]))))
    return "{" + ",".join(members) + "}"


def module_text(module: Json) -> str:
    """One node or table entry to a line, as graphopt writes them."""
    members = []
    for key, value in module.items():
        item = _graph_text if key == "graphs" else _compact
        text = _lines(list(map(item, value))) if isinstance(value, list) else _compact(value)
        members.append(f"{_compact(key)}:{text}")
    return "{\n" + ",\n".join(members) + "\n}\n"


def _read(path: str) -> Json:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        module = json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)
    except (ValueError, RecursionError, EOFError, zlib.error) as error:
        raise CompileError(f"not JSON ({error}); a text dump holds no kernels") from error
    if not isinstance(module, dict) or module.get("format") != "graphopt":
        raise CompileError("not a graphopt file")
    return module


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m graphopt.aot",
        description="Compiles a graph's Triton kernels for `graphopt --emit=cuda`. "
        "This runs the kernels' source, so give it only files that you trust.",
    )
    add = parser.add_argument
    add("input", help="a JSON file from graphopt or its capture, or -")
    add("-o", "--output", metavar="FILE", help="where to write it, or - (default: the input)")
    how = parser.add_mutually_exclusive_group(required=True).add_argument
    how("--arch", action="append", help="sm_80, sm_90, ...; may be repeated")
    how(
        "--fuse", action="store_true", help="have Inductor generate kernels, for this machine's GPU"
    )
    add("-j", "--jobs", type=_positive, metavar="N", help="processes (default: one per CPU)")
    add("--cache", type=Path, metavar="DIR", help="default: ~/.cache/graphopt/aot")
    add("--generic", action="store_true", help="assume nothing of alignments and values")
    add("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def main(argv: list[str] | None = None) -> int:
    args = _parser().parse_args(argv)

    def progress(done: int, total: int, what: str) -> None:
        if not args.quiet:
            print(f"[{done}/{total}] {what}", file=sys.stderr, flush=True)

    def say(severity: str, message: object) -> None:
        print(f"{args.input}: {severity}: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            module = _read(args.input)
            options = {"jobs": args.jobs, "cache": args.cache, "generic": args.generic}
            if args.fuse:
                from .fuse import fuse

                module = fuse(module, progress=progress, **options)
            elif module.get("fused"):
                raise CompileError(
                    "its kernels were generated for one GPU; run --fuse on the other"
                )
            else:
                compile_kernels(module, args.arch, progress=progress, **options)
        if not module.get("kernels") and not args.quiet:
            say("note", "the graph has no Triton kernels")
        output = args.output or args.input
        if output == "-":
            sys.stdout.write(module_text(module))
        else:
            data = module_text(module).encode()
            packed = gzip.compress(data, mtime=0) if output.endswith(".gz") else data
            write_atomically(Path(output), packed)
    except (CompileError, OSError) as error:
        say("error", error)
        return 2
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        say("error", f"malformed kernel table or launch: {error!r}")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
