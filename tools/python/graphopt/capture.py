"""Runs an unmodified script and writes the JSON of every graph that it compiles.

python -m graphopt.capture -o graphs train.py --steps 1
python -m graphopt.capture -o graphs -m package.train
torchrun --nproc-per-node 2 -m graphopt.capture -o graphs train.py
"""

import argparse
import contextlib
import functools
import importlib.util
import inspect
import json
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config as inductor_config
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule

from graphopt import files, kernels, patches, step
from graphopt.fx import encode, recording_writes
from graphopt.fx.sources import dotted
from graphopt.kernels.writes import declaring_writes
from graphopt.library import Error, Module

_GRAPH_FILE = re.compile(r"(?:rank(\d+)-)?\d{3,}-(?:joint|inference)\.json")


def _say(message: str) -> None:
    print(f"graphopt.capture: {message}", file=sys.stderr)


def _canonical(text: str) -> str:
    """As graphopt writes it. Capture also works with no library, and on a graph that it rejects."""
    try:
        with Module() as module:
            module.read(text)
            return "".join(module.emit("json").values())
    except Error:
        return text


def _input_names(graph: GraphModule, aot_config: Any) -> dict[str, str]:
    sources = aot_config.aot_autograd_arg_pos_to_source or []
    names = {}
    for node in graph.graph.find_nodes(op="placeholder"):
        description = node.meta.get("desc")
        index = getattr(description, "idx", len(sources))
        if isinstance(getattr(description, "target", None), str):
            names[node.name] = description.target
        elif not hasattr(description, "base") and index < len(sources) and sources[index]:
            names[node.name] = dotted(sources[index].name, keep_root=True)
    return names


def _script_passed_fakes() -> bool:
    try:
        return any(map(is_fake, InstructionTranslator.current_tx().output.example_inputs()))
    except AttributeError:  # Dynamo is not the caller
        return False


def _launches_kernels_on_cpu(graph: GraphModule) -> bool:
    graphs = (module.graph for module in graph.modules() if isinstance(module, GraphModule))
    return not torch.accelerator.is_available() and any(
        kernels.is_kernel_launch(node) for inner in graphs for node in inner.nodes
    )


def _op_by_op(graph: GraphModule, _inputs: Any) -> Any:
    return aot_autograd.make_boxed_func(graph.forward)


class _Partitioner(CustomPartitionerFn):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def uuid(self) -> None:
        return None


class Recorder:
    """Stands between AOTAutograd and its backend. `paths` lists the files written so far."""

    def __init__(self, directory: Path, codegen: bool) -> None:
        self.paths: list[Path] = []
        self.failed = False
        self._directory, self._codegen = directory, codegen
        self._earlier = sorted(p for p in directory.glob("*.json") if _GRAPH_FILE.fullmatch(p.name))
        self._joints: dict[int, str] = {}  # their files, by AOTAutograd's ids
        self._has_step = False
        self._lock = contextlib.ExitStack()
        self._claimed = self._refused = False
        self._rank: int | None = None
        self._world_size: int | None = None

    def _claim_directory(self) -> None:
        """Not before the first graph, since the script may learn its rank as it runs."""
        self._claimed, self._rank, self._world_size = True, files.rank(), files.world_size()
        try:
            self._lock.enter_context(
                files.locked(self._directory / f".{files.ranked('capture.lock')}")
            )
        except BlockingIOError:
            _say(f"error: another capture is writing to {self._directory}; this one writes nothing")
            self._refused = self.failed = True

    def _is_for_another_rank(self, path: Path) -> bool:
        """Whether another process of this job answers for the file. Rank 0 does for the rest."""
        found = _GRAPH_FILE.fullmatch(path.name)
        owner = int(found[1]) if found and found[1] else None
        if self._rank is None or owner == self._rank:
            return False
        return self._rank > 0 or (owner is not None and owner < (self._world_size or owner + 1))

    def finish(self) -> None:
        """Removes the graphs of an earlier capture, or names them: they would pass for ours."""
        with self._lock:
            for path in self._earlier:
                if self._refused or path in self.paths or self._is_for_another_rank(path):
                    continue
                if self.paths and files.is_ours(path):
                    path.unlink(missing_ok=True)
                    _say(f"removed {path}, from an earlier capture")
                elif path.exists():
                    _say(f"warning: {path} is not from this capture")

    def write(self, graph: GraphModule, kind: str, **details: Any) -> None:
        path = self._directory / files.ranked(f"{len(self.paths):03}-{kind}.json")
        try:
            if not self._claimed:
                self._claim_directory()
            if self._refused:
                return
            encoded = encode(graph, **details)
            text = encoded.text()
            if guards := encoded.types.guards():
                text = f'{{\n"guards":{json.dumps(guards)},{text[1:]}'
            files.write_whole(path, _canonical(text))
        except Exception as error:  # the script's run is worth more than one file
            _say(f"error: cannot write {path}: {error!r}")
            self.failed = True
        else:
            self.paths.append(path)
            _say(f"wrote {path} ({len(graph.graph.nodes)} nodes)")

    def before_partitioner(self, partition: Any, aot_config: Any, whole: GraphModule) -> Any:
        def recording(actual: Any, joint: GraphModule, inputs: Any, **kwargs: Any) -> Any:
            written = len(self.paths)
            self.write(
                joint,
                "joint",
                num_fwd_outputs=kwargs["num_fwd_outputs"],
                static_inputs=kwargs.get("static_lifetime_input_indices") or (),
                input_names=_input_names(joint, aot_config) if joint is whole else None,
            )
            if len(self.paths) > written:  # the graph itself comes after its subgraphs
                self._joints[aot_config.aot_id] = self.paths[-1].name
            return actual(joint, inputs, **kwargs)

        if getattr(inspect.unwrap(partition), "__module__", "") != "torch._inductor.compile_fx":
            return functools.partial(recording, partition)

        # Inductor's joint passes come first, and what they leave is what a partitioner gets.
        def after_joint_passes(*args: Any, **kwargs: Any) -> Any:
            actual = inductor_config.custom_partitioner_fn or min_cut_rematerialization_partition
            hook = _Partitioner(functools.partial(recording, actual))
            with inductor_config.patch(custom_partitioner_fn=hook):
                return partition(*args, **kwargs)

        return after_joint_passes

    def _note_step(self, outputs: Any) -> None:
        """Notes in the first graph that a step calls what else it runs."""
        stretches = step.describe(outputs, self._joints)
        if names := [stretch["graph"] for stretch in stretches if "graph" in stretch]:
            self._has_step = True
            path = self._directory / names[0]
            text = path.read_text(encoding="utf-8").removeprefix("{\n")
            files.write_whole(path, _canonical(f'{{"step":{json.dumps(stretches)},\n{text}'))

    def backward(self, original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A backward within another, or one that builds a graph, is only part of a step."""
        is_part = torch._C._current_graph_task_id() != -1 or args[2]
        if self._joints and not (self._has_step or is_part):
            try:
                self._note_step(outputs)
            except Exception as error:
                self._has_step = True
                _say(f"warning: the step is not recorded, so it has no frontier: {error!r}")
        return original(outputs, *args, **kwargs)

    def compile(
        self, original: Any, state: Any, traced: Any, partition: Any, *compilers: Any, **named: Any
    ) -> Any:
        graph, config = traced.graph_module, state.aot_config
        if not state.needs_autograd or config.pre_dispatch:
            static = state.fw_metadata.static_input_indices
            names = _input_names(graph, config)
            self.write(graph, "inference", static_inputs=static, input_names=names)
        if not self._codegen or _script_passed_fakes() or _launches_kernels_on_cpu(graph):
            compilers, named = (_op_by_op,), {}
        partition = self.before_partitioner(partition, config, graph)
        return original(state, traced, partition, *compilers, **named)


@contextlib.contextmanager
def capturing(directory: str | os.PathLike[str], codegen: bool = True) -> Iterator[Recorder]:
    """Writes each graph that is compiled meanwhile. Without `codegen`, they run op by op."""
    recorder = Recorder(Path(directory), codegen)
    compile_graph = functools.partial(recorder.compile, patches.original("compile_graph"))
    backward = functools.partial(recorder.backward, getattr(*patches.locate("backward")))
    with (
        patches.patched(backward=backward),
        patches.patched(
            compile_graph=compile_graph, local_cache=lambda: False, remote_cache=lambda: False
        ),
        torch._dynamo.config.patch(caching_precompile=False),
        recording_writes(),
        declaring_writes(keep_false=True),
        kernels.trace_without_gpu(interpret=True),
    ):
        try:
            yield recorder
        finally:
            recorder.finish()


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m graphopt.capture",
        usage="%(prog)s -o DIR [--no-codegen] (SCRIPT | -m MODULE) [ARGS ...]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-o", dest="directory", metavar="DIR", required=True, type=Path)
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m")
    parser.add_argument(
        "--no-codegen", action="store_true", help="run graphs op by op, and skip the slow compile"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args(argv)
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("name a script, or a module after -m")
    if not options.module and not os.path.exists(options.command[0]):
        parser.error(f"there is no script {options.command[0]}")
    if options.module and not importlib.util.find_spec(options.command[0].partition(".")[0]):
        parser.error(f"there is no module {options.command[0]}")
    try:
        options.directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {options.directory}: {error.strerror}")
    return options


def main(argv: list[str] | None = None) -> None:
    options = _parse(argv)
    sys.argv = options.command
    target = options.command[0]
    with capturing(options.directory.absolute(), not options.no_codegen) as recorder:
        try:
            if options.module:
                runpy.run_module(target, run_name="__main__", alter_sys=True)
            else:
                sys.path[0] = os.path.dirname(os.path.realpath(target))
                runpy.run_path(target, run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    if recorder.failed:
        sys.exit(2)
    if not recorder.paths:
        _say("warning: no graph was compiled; the script must call what torch.compile returns")


if __name__ == "__main__":
    main()
