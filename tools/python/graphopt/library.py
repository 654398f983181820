"""libgraphopt through ctypes. include/graphopt/graphopt.h documents each call."""

import ctypes
import enum
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

OptionValue = str | int | float | bool | os.PathLike[str] | list[str] | tuple[str, ...] | None

_TEXT, _HANDLE, _SIZE = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
_SINK = ctypes.CFUNCTYPE(ctypes.c_int, _HANDLE, _TEXT, ctypes.c_void_p, _SIZE)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "version": (_TEXT, []),
    "new": (_HANDLE, []),
    "free": (None, [_HANDLE]),
    "set_option": (ctypes.c_int, [_HANDLE, _TEXT, _TEXT]),
    "read_file": (ctypes.c_int, [_HANDLE, _TEXT]),
    "read_memory": (ctypes.c_int, [_HANDLE, _TEXT, _TEXT, _SIZE]),
    "load_plugin": (ctypes.c_int, [_HANDLE, _TEXT]),
    "run": (ctypes.c_int, [_HANDLE, _TEXT]),
    "equiv": (ctypes.c_int, [_HANDLE, _TEXT, _TEXT, _SIZE]),
    "diff": (ctypes.c_int, [_HANDLE, _TEXT, _TEXT, _SIZE, _SINK, _HANDLE]),
    "emit": (ctypes.c_int, [_HANDLE, _TEXT, _SINK, _HANDLE]),
    "report": (ctypes.c_int, [_HANDLE, _SINK, _HANDLE]),
    "summary": (ctypes.c_int, [_HANDLE, _SINK, _HANDLE]),
    "diagnostics": (ctypes.c_int, [_HANDLE, _SINK, _HANDLE]),
    "log": (ctypes.c_int, [_HANDLE, _SINK, _HANDLE]),
}


class Status(enum.IntEnum):
    """The command's exit statuses, and one more for the library."""

    OK = 0
    FINDING = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    NO_MEMORY = 4


class Error(RuntimeError):
    """A call failed. The message is graphopt's diagnostics."""

    def __init__(self, message: str, status: Status = Status.BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status


def library_path() -> Path:
    """$GRAPHOPT_LIBRARY, else the library inside the package."""
    if chosen := os.environ.get("GRAPHOPT_LIBRARY"):
        return Path(chosen)
    package = Path(__file__).parent
    for path in sorted(package.glob("libgraphopt.so*")):
        return path
    raise Error(
        f"there is no libgraphopt.so in {package}: install graphopt or set GRAPHOPT_LIBRARY"
    )


@functools.cache
def _library() -> ctypes.CDLL:
    path = library_path()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"cannot load libgraphopt: {error}") from error
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, f"graphopt_{name}")
        function.restype, function.argtypes = result, parameters
    return library


def version() -> str:
    return str(_library().graphopt_version().decode())


class Module:
    """One graph and what the passes make of it.

    with Module({"max_peak": "8GiB"}) as module:
        module.read_file("in.json")
        module.run("reinplace,partition")
        halves = module.emit("fx")
    """

    _handle: int | None = None

    def __init__(self, options: Mapping[str, OptionValue] | None = None) -> None:
        self._handle = _library().graphopt_new()
        if not self._handle:
            raise MemoryError
        for name, value in (options or {}).items():
            self.set_option(name, value)

    def close(self) -> None:
        if self._handle:
            _library().graphopt_free(self._handle)
            self._handle = None

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def set_option(self, name: str, value: OptionValue) -> None:
        """Sets `max_peak` or `max-peak`. A flag takes True or False, a list repeats the option,
        and None sets nothing."""
        if value is None:
            return
        for item in value if isinstance(value, list | tuple) else [value]:
            text = str(item).lower() if isinstance(item, bool) else str(item)
            self._call("set_option", name.replace("_", "-").encode(), os.fsencode(text))

    def read_file(self, path: str | os.PathLike[str]) -> None:
        self._call("read_file", os.fsencode(path))

    def read(self, data: str | bytes, name: str = "<memory>") -> None:
        data = data.encode() if isinstance(data, str) else data
        self._call("read_memory", name.encode(), data, len(data))

    def load_plugin(self, path: str | os.PathLike[str]) -> None:
        """Adds the passes of a shared library, as `--load-pass-plugin` does."""
        self._call("load_plugin", os.fsencode(path))

    def run(self, passes: str) -> None:
        self._call("run", passes.encode())

    def equiv(self, text: str, name: str = "<memory>") -> Status:
        """Whether the graph in `text` behaves as this one does. diagnostics() explains."""
        data = text.encode()
        try:
            self._call("equiv", name.encode(), data, len(data))
        except Error as error:
            if error.status == Status.BAD_INPUT:
                raise
            return error.status
        return Status.OK

    def diff(self, text: str, name: str = "<memory>") -> str:
        data = text.encode()
        return self._collect("diff", name.encode(), data, len(data))["graph.diff"]

    def emit(self, format: str = "json") -> dict[str, str]:
        """The text of each file, by name."""
        return self._collect("emit", format.encode())

    def report(self) -> dict[str, Any]:
        return dict(json.loads(self.report_text()))

    def report_text(self) -> str:
        return self._text("report")

    def summary(self) -> str:
        return self._text("summary")

    def diagnostics(self) -> str:
        return self._text("diagnostics")

    def log(self) -> str:
        return self._text("log")

    def _call(self, function: str, *args: object) -> None:
        if not self._handle:
            raise ValueError("the module is closed")
        status = Status(getattr(_library(), f"graphopt_{function}")(self._handle, *args))
        if status == Status.NO_MEMORY:
            self.close()
            raise MemoryError("graphopt ran out of memory")
        if status != Status.OK:
            raise Error(self.diagnostics().rstrip(), status)

    def _collect(self, function: str, *args: object) -> dict[str, str]:
        files: dict[str, str] = {}

        def sink(_user: int, name: bytes | None, text: int, size: int) -> int:
            files[(name or b"").decode()] = ctypes.string_at(text, size).decode(errors="replace")
            return 0

        self._call(function, *args, _SINK(sink), None)
        return files

    def _text(self, function: str) -> str:
        return "".join(self._collect(function).values())
