"""Runs stubs with no GPU: against stand_in.c, with Triton's interpreter for the kernels and PyTorch
for the callbacks. Every argument goes through the stubs' own C."""

import atexit
import base64
import ctypes as c
import functools
import shutil
import tempfile
import traceback
from pathlib import Path

import stubs
import torch
import triton.language as tl

from graphopt.kernels import decode_constant, interpreted, load_kernel

SCALARS = {"i32": c.c_int32, "i64": c.c_int64, "fp32": c.c_float, "u1": c.c_bool, "i1": c.c_bool}
ELEMENTS = {"*fp32": torch.float32, "*fp16": torch.float16, "*i64": torch.int64}
ELEMENTS |= {"*i1": torch.bool, "*i8": torch.int8, "*i32": torch.int32}
DTYPES = {(0, 64): torch.int64, (0, 32): torch.int32, (2, 32): torch.float32, (6, 8): torch.bool}
# The interpreter lacks libdevice, and would reduce with Inductor's `maximum` an element at a time.
FOR_INDUCTOR = {"libdevice": tl.math, "max2": lambda x, dim: tl.max(x, dim)}


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Arg(c.Structure):
    pass


Arg._fields_ = (
    ("kind", c.c_int),
    ("name", c.c_char_p),
    ("tensor", DLTensor),
    ("integer", c.c_int64),
    ("number", c.c_double),
    ("text", c.c_char_p),
    ("ints", c.POINTER(c.c_int64)),
    ("items", c.POINTER(Arg)),
    ("count", c.c_int),
)


class Call(c.Structure):
    _fields_ = (
        ("op", c.c_char_p),
        ("node", c.c_char_p),
        ("args", c.POINTER(Arg)),
        ("n_args", c.c_int),
        ("results", c.POINTER(Arg)),
        ("n_results", c.c_int),
    )


def extent(tensor):
    span = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + span * tensor.itemsize * bool(tensor.numel())


@functools.cache
def stand_in():
    """The compiled stand-in."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    path, source = Path(folder) / "stand_in.o", Path(__file__).with_name("stand_in.c")
    include = f"-isystem{stubs.toolkit()}/include"
    stubs.call("cc", "-std=c11", *stubs.WARNINGS, include, "-O2", "-fPIC", "-c", source, "-o", path)
    return path


class Simulator:
    def __init__(self, folder, module, launch_by_index=None, cublas=True):
        """`launch_by_index` runs the launches that have no kernel in the module."""
        self.launch_by_index = launch_by_index
        flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-DNO_REPLAY"]
        flags += [] if cublas else ["-UWITH_MM"]
        path = stubs.build(folder, "driver.so", [stubs.HERE / "driver.c", stand_in()], flags)
        self.library = c.CDLL(str(path))
        self.library.stand_in_room.argtypes = [c.c_void_p]
        self.library.stand_in_room.restype = c.c_size_t
        self.images = [
            (base64.b64decode(config["cubin"]), kernel, form, index)
            for kernel in module.get("kernels", [])
            for form in kernel["compiled"]
            for index, config in enumerate(form["configs"])
            if "cubin" in config
        ]
        self.hooks = []
        pointers = c.POINTER(c.c_void_p)
        self.hook("stand_in_launch", self.launch, c.c_void_p, c.POINTER(c.c_uint), pointers)
        self.hook("driver_fallback", self.callback, c.POINTER(Call))

    def hook(self, variable, function, *types):
        def guarded(*args):
            try:
                function(*args)
            except BaseException:
                traceback.print_exc()
                return 1
            return 0

        self.hooks.append(c.CFUNCTYPE(c.c_int, *types)(guarded))
        c.c_void_p.in_dll(self.library, variable).value = c.cast(self.hooks[-1], c.c_void_p).value

    def run(self, case, config=0):
        """Returns the calls that the stubs made between the driver's own synchronisations."""
        log = (c.c_char * (1 << 16)).in_dll(self.library, "stand_in_log")
        log.value = b""
        words = [word.encode() for word in ["driver", *case.arguments(config)]]
        assert self.library.main(len(words), (c.c_char_p * len(words))(*words)) == 0
        calls = log.value.decode().split("synchronize\n")[-2].splitlines()
        assert not [call for call in calls if call == "malloc" or "stream=0" in call]
        return calls

    def memory(self, address, dtype):
        room = self.library.stand_in_room(address) // dtype.itemsize * dtype.itemsize
        return torch.frombuffer((c.c_char * room).from_address(address), dtype=dtype)

    def launch(self, image, grid, params):
        _, entry, form, index = next(known for known in self.images if self.holds(image, known[0]))
        kernel = load_kernel(entry)
        kernel.fn.__globals__.update(FOR_INDUCTOR)
        encoded = entry["constants"] | entry["configs"][index]["kwargs"]
        values = {name: decode_constant(value, kernel) for name, value in encoded.items()}
        values |= form["constexprs"]
        for arg in form["args"]:
            values[arg["name"]] = ()  # what is not compiled in must come from the stubs
        passed = 0
        for arg in form["args"]:
            if "equals" in arg:
                value = arg["equals"]
            else:
                value = SCALARS.get(arg["type"], c.c_void_p).from_address(params[passed]).value
                assert "multiple_of" not in arg or value % arg["multiple_of"] == 0
                passed += 1
            value = self.memory(value, ELEMENTS[arg["type"]]) if arg["type"][0] == "*" else value
            values[arg["name"]] = (*values[arg["name"]], value) if "path" in arg else value
        for i in range(form["scratch_pointers"]):
            scratch = c.c_void_p.from_address(params[passed + i]).value
            needed = 0 if i else form["configs"][index]["scratch"] * grid[0] * grid[1] * grid[2]
            assert self.library.stand_in_room(scratch) >= needed and (needed or not scratch)
        self.interpret(
            kernel, tuple(grid[:3]), {name: values.get(name) for name in kernel.arg_names}
        )

    def interpret(self, kernel, grid, arguments):
        with interpreted():
            kernel[grid](**arguments)

    @staticmethod
    def holds(address, data):
        """Compares a piece at a time, so as not to read far beyond a shorter image."""
        pieces = range(0, len(data), 8)
        return all(
            c.string_at(address + i, len(data[i : i + 8])) == data[i : i + 8] for i in pieces
        )

    def value(self, arg):
        t = arg.tensor
        if arg.kind == 1:
            sizes, strides, dtype = t.shape[: t.ndim], t.strides[: t.ndim], DTYPES[t.code, t.bits]
            if 0 in sizes:
                return torch.empty(sizes, dtype=dtype)
            return self.memory(t.data, dtype).as_strided(sizes, strides)
        if arg.kind in (5, 6):
            text = arg.text.decode()
            named = arg.kind == 6 or arg.name in (b"layout", b"memory_format")
            return getattr(torch, text) if named else text
        if arg.kind == 7:
            return arg.ints[: arg.count]
        if arg.kind == 8:
            items = arg.items[: arg.count]
            if items and items[0].name:
                return {item.name.decode(): self.value(item) for item in items}
            return [self.value(item) for item in items]
        return {0: None, 2: arg.integer, 3: bool(arg.integer), 4: arg.number}[arg.kind]

    def callback(self, pointer):
        call = pointer.contents
        args = {arg.name.decode(): self.value(arg) for arg in call.args[: call.n_args]}
        if call.op.startswith(b"triton."):
            self.launch_by_index(**args)
            return
        op = functools.reduce(getattr, call.op.decode().split("."), torch.ops)
        results = [self.value(arg) for arg in call.results[: call.n_results]]
        assert list(args) == [param.name for param in op._schema.arguments]
        if not op._schema.is_mutable:
            tensors = [t for t in torch.utils._pytree.tree_leaves(args) if torch.is_tensor(t)]
            for result in filter(torch.is_tensor, results):
                start, end = extent(result)
                assert all(end <= a or b <= start for a, b in map(extent, tensors)), call.node
                tensors.append(result)
        positional = [args.pop(p.name) for p in op._schema.arguments if not p.kwarg_only]
        made = op(*positional, **args)
        for result, value in zip(results, torch.utils._pytree.tree_leaves([made]), strict=False):
            if result is not None and value is not None:
                result.copy_(value)
