"""Moves slices of a wide tensor's rows behind its reductions, so that `chunk` can see one region.

    chosen = logsumexp(z[:n], -1)              ->   logsumexp(z, -1)[:n]
    slice_scatter(zeros, f(z[:n], g), 0, n)    ->   where(is_chosen, f(z, padded(g)), 0)

Each op on some rows is *lifted*: it runs on all of them, as a matrix, and what it gives for the
others is never used. These ops fuse, so the other rows cost little, and no matmul is repeated.
`chunk` itself handles one slice of the sequence, and a graph with only that is left alone.
"""

import dataclasses
import functools
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from graphopt.fx.build import call_before
from graphopt.fx.storage import is_tensor, owner_of, written_operands
from graphopt.torch.rowwise import aten, is_zeros, prims, same, shape_of

_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
_SAME_ELEMENTS = (
    *(aten.view.default, aten.reshape.default, aten._unsafe_view.default, aten.alias.default),
    *(aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.clone.default),
)
_REDUCTIONS = (
    *(aten.amax.default, aten.amin.default, aten.argmax.default, aten.argmin.default),
    *(aten.sum.dim_IntList, aten.mean.dim, aten.any.dim, aten.any.dims),
)
_INDEXING = (aten.gather.default, aten.scatter.value, aten.scatter.src, aten.scatter_add.default)
_OF_EACH_ROW = {aten.sum.default: aten.sum.dim_IntList, aten.mean.default: aten.mean.dim}


class _Stuck(Exception):
    """An op needs the sliced wide tensor itself."""


@dataclasses.dataclass(eq=False)
class _Rows:
    positions: Node  # among all the rows, as a vector
    whole: "_Rows | None" = None  # those that they were taken from
    parts: dict[str, "_Rows"] = dataclasses.field(default_factory=dict)  # by `_key`


def _value(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, Node) else argument


def _arguments(node: Node, *defaults: Any) -> list[Any]:
    return [*node.args, *defaults[len(node.args) :]]


def _key(whole: Node, dim: int, start: Any, part: Node) -> str:
    """Equal for a slice and its gradient."""
    sizes, start = shape_of(whole), 0 if start is None else _value(start)
    start += sizes[dim] if isinstance(start, int) and start < 0 else 0
    return str((sizes[:-1], dim, start, shape_of(part)[dim]))


def _slicing(node: Node) -> tuple[Node, int, Any] | None:
    """If the node takes a range of another's rows: that node, the dimension and the start."""
    is_item = node.target is operator.getitem and getattr(node.args[0], "target", 0) in _SPLITS
    if is_item and not node.args[0].kwargs:
        whole, _, dim = _arguments(node.args[0], None, None, 0)
        start = sum(part.size(dim) for part in _value(node.args[0])[: node.args[1]])
    elif node.target is aten.slice.Tensor and not node.kwargs:
        whole, dim, start, _, step = _arguments(node, None, 0, None, None, 1)
        if step != 1:
            return None
    else:
        return None
    rank = len(shape_of(whole))
    return (whole, dim % rank, start) if dim % rank < rank - 1 else None


def _joining(node: Node) -> tuple[int, list[tuple[Any, Node]]] | None:
    """If the node puts ranges of rows together: the dimension, and each part after its start."""
    if node.target is aten.slice_scatter.default and not node.kwargs:
        _, part, dim, start, _, step = _arguments(node, None, None, 0, None, None, 1)
        parts = [(start, part)] if step == 1 else []
    elif node.target is aten.cat.default and not node.kwargs:
        given, dim = _arguments(node, None, 0)
        if any(len(shape_of(part)) != len(shape_of(node)) for part in given):
            return None
        parts = [(sum(shape_of(p)[dim] for p in given[:i]), given[i]) for i in range(len(given))]
    else:
        return None
    rank = len(shape_of(node))
    is_plain = all(_value(part).dtype == _value(node).dtype for _, part in parts)
    return (dim % rank, parts) if parts and is_plain and dim % rank < rank - 1 else None


class _Lifter:
    """For the slices of all tensors that have as many rows and columns as `first`."""

    def __init__(self, graph: Graph, first: Node) -> None:
        self._graph, self._first = graph, first
        self._columns, self._count = shape_of(first)[-1], math.prod(shape_of(first)[:-1])
        self._place = first  # new nodes go before it
        self._made: list[Node] = []
        self._scalars: dict[str, Node] = {}
        self._homes: dict[Node, _Rows] = {}  # the nodes that are computed row by row from a slice
        self._lifted: dict[tuple[Node, _Rows], Node] = {}
        self._edits: list[tuple[Node, Node, Node | None]] = []  # old, new, and for which user
        self._is_needed = False

    def run(self) -> None:
        old = list(self._graph.nodes)
        try:
            for self._place in old:
                self._visit(self._place)
        except (_Stuck, RuntimeError):  # as from a size that depends on the data
            self._is_needed = False
        written = {owner_of(tensor) for node in old for tensor in written_operands(node)}
        read = (owner_of(x) for node in self._made for x in node.all_input_nodes)
        if self._is_needed and written.isdisjoint(read):
            for before, after, only in self._edits:
                for user in [only] if only else list(before.users):
                    user.replace_input_with(before, after)
        involved = {*self._made, *self._homes, *(edit[0] for edit in self._edits)}
        for node in reversed(self._graph.nodes):
            if not node.users and (node in involved or node.target in _SPLITS):
                involved.update(x for x in node.all_input_nodes if not x.is_impure())
                self._graph.erase_node(node)

    def _call(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        like = self._first if self._place.op == "output" else self._place
        self._made.append(call_before(self._place, like, op, *args, **kwargs))
        return self._made[-1]

    def _note_sizes(self, tensor: Node) -> None:
        for dim, size in enumerate(shape_of(tensor)):
            if not isinstance(size, int) and str(size) not in self._scalars:
                self._scalars[str(size)] = self._call(aten.sym_size.int, tensor, dim)

    def _size(self, size: Any) -> Any:
        if isinstance(size, int) or size.node.expr.is_Integer:
            return int(size)
        if str(size) not in self._scalars:
            raise _Stuck
        return self._scalars[str(size)]

    def _view(self, tensor: Node, sizes: list[Any]) -> Node:
        return self._call(aten.reshape.default, tensor, list(map(self._size, sizes)))

    def _full(self, columns: int, fill: Any, dtype: torch.dtype) -> Node:
        sizes, device = [self._size(self._count), columns], _value(self._first).device
        return self._call(aten.full.default, sizes, fill, dtype=dtype, device=device)

    @functools.cached_property
    def _all(self) -> _Rows:
        self._note_sizes(self._first)
        self._note_sizes(self._call(aten.reshape.default, self._first, [-1, self._columns]))
        kinds = {"dtype": torch.int64, "device": _value(self._first).device, "requires_grad": False}
        return _Rows(
            self._call(prims.iota.default, self._size(self._count), start=0, step=1, **kinds)
        )

    def _is_whole(self, node: Node) -> bool:
        sizes = shape_of(node)
        return same([math.prod(sizes[:-1]), *sizes[-1:]], [self._count, self._columns])

    def _width(self, node: Node, rows: _Rows) -> int | None:
        """How many of its elements belong to each of the rows."""
        sizes, count = shape_of(node) if is_tensor(node) else [], shape_of(rows.positions)[0]
        if sizes and same(math.prod(sizes), count):
            return 1
        is_matrix = sizes and isinstance(sizes[-1], int) and same(math.prod(sizes[:-1]), count)
        return sizes[-1] if is_matrix else None

    def _visit(self, node: Node) -> None:
        sliced = [x for x in node.all_input_nodes if x in self._homes]
        slicing = _slicing(node)
        if slicing and self._is_wide(node) and self._take(node, *slicing):
            return
        if isinstance(node.meta.get("val"), torch.SymInt) and not sliced:
            self._scalars.setdefault(str(_value(node)), node)
        is_split = node.target in _SPLITS and all(map(_slicing, node.users))  # its items are taken
        if (is_split and self._is_wide(node.args[0])) or self._join(node):
            return
        homes = {self._homes[x] for x in sliced}
        # On the other rows a narrow tensor holds zeros, which an integer must not be divided by.
        if len(homes) == 1 and is_tensor(node):
            rows = homes.pop()
            is_safe = _value(node).is_floating_point() or any(map(self._is_wide, sliced))
            if is_safe and (lifted := self._rebuild(node, rows)):
                self._homes[node], self._lifted[node, rows] = rows, lifted
                return
        for operand in sliced:
            self._leave(node, operand)

    def _is_wide(self, node: Node) -> bool:
        return same(shape_of(node)[-1:], [self._columns])

    def _take(self, node: Node, whole: Node, dim: int, start: Any) -> bool:
        if whole not in self._homes and not (self._place > self._first and self._is_whole(whole)):
            return False
        rows = self._homes.get(whole) or self._all
        if self._width(whole, rows) != self._columns:
            raise _Stuck
        if (key := _key(whole, dim, start, node)) not in rows.parts:
            positions = self._view(rows.positions, shape_of(whole)[:-1])
            if node.target is operator.getitem:
                split = node.args[0]
                items = self._call(split.target, positions, split.args[1], dim)
                positions = self._call(operator.getitem, items, node.args[1])
            else:
                positions = self._call(aten.slice.Tensor, positions, dim, *node.args[2:])
            rows.parts[key] = _Rows(self._call(aten.reshape.default, positions, [-1]), rows)
            self._note_sizes(positions)
            self._note_sizes(rows.parts[key].positions)
            is_simple = dim == len(shape_of(whole)) - 2 and node.target is aten.slice.Tensor
            self._is_needed |= not (is_simple and rows is self._all and len(rows.parts) == 1)
        self._homes[node] = rows.parts[key]
        self._lifted[node, rows.parts[key]] = self._lift(whole, rows)
        return True

    def _join(self, node: Node) -> bool:
        if not ((joining := _joining(node)) and self._homes and self._is_wide(node)):
            return False
        dim, parts = joining
        rows = next((self._homes[part].whole for _, part in parts if part in self._homes), None)
        if not rows and self._is_whole(node):
            is_known = any(_key(node, dim, *part) in self._all.parts for part in parts)
            rows = self._all if is_known else None
        if not rows:
            return False
        joined = self._lifted[node, rows] = self._joined(node, rows, dim, parts)
        if rows is not self._all:
            self._homes[node] = rows
        elif _value(node).is_contiguous():
            self._edits.append((node, self._view(joined, shape_of(node)), None))
        else:
            raise _Stuck
        return True

    def _joined(self, node: Node, rows: _Rows, dim: int, parts: list[tuple[Any, Node]]) -> Node:
        if self._width(node, rows) != self._columns:
            raise _Stuck
        if node.target is aten.cat.default or is_zeros(node.args[0]):
            joined = self._full(self._columns, 0, _value(node).dtype)
        else:
            joined = self._lift(node.args[0], rows)
        for start, part in parts:
            if taken := rows.parts.get(_key(node, dim, start, part)):
                true = self._call(
                    aten.full.default, [], True, dtype=torch.bool, device=_value(node).device
                )
                mask = self._padded(true, taken, 1)
                joined = self._call(aten.where.self, mask, self._lift(part, taken), joined)
            elif not (node.target is aten.cat.default and is_zeros(part)):
                raise _Stuck
        return joined

    def _padded(self, values: Node, rows: _Rows, width: int) -> Node:
        zeros = self._full(width, 0, _value(values).dtype)
        return self._call(aten.index_put.default, zeros, [rows.positions], values)

    def _lift(self, node: Node, rows: _Rows) -> Node:
        """A matrix with all the rows, in which these are the node's."""
        if (node, rows) not in self._lifted:
            lifted: Node | None
            if node in self._homes or not (width := self._width(node, rows)):
                raise _Stuck
            if rows is self._all:
                lifted = self._view(node, [self._count, width])
            elif width != self._columns:
                lifted = self._padded(self._view(node, [-1, width]), rows, width)
            elif joining := _joining(node):
                lifted = self._joined(node, rows, *joining)
            elif not (lifted := self._rebuild(node, rows)):
                raise _Stuck
            self._lifted[node, rows] = lifted
        return self._lifted[node, rows]

    def _rebuild(self, node: Node, rows: _Rows) -> Node | None:
        """The same op on all the rows, if it treats each by itself."""
        op, args = node.target, node.args
        if not (width := self._width(node, rows)) or not isinstance(op, torch._ops.OpOverload):
            return None
        lift = functools.partial(self._lift, rows=rows)
        if op is aten.full.default:
            return self._full(width, args[1], _value(node).dtype)
        if op in _SAME_ELEMENTS:
            return lift(args[0]) if self._width(args[0], rows) == width else None
        if op in _REDUCTIONS or op in _INDEXING:
            sizes, dim = shape_of(args[0]), (*args, None)[1]
            is_last = dim in (-1, len(sizes) - 1, [-1], [len(sizes) - 1])
            tensors = [x for x in args if is_tensor(x)]
            if not (is_last and self._width(args[0], rows) == self._columns):
                return None
            if op in _REDUCTIONS:
                kwargs = {key: item for key, item in node.kwargs.items() if key != "keepdim"}
                return self._call(
                    op, lift(args[0]), [-1] if isinstance(dim, list) else -1, True, **kwargs
                )
            if not all(same(shape_of(x)[:-1], sizes[:-1]) for x in tensors):
                return None
            rest = [lift(x) if is_tensor(x) else x for x in args[2:]]
            return self._call(op, lift(args[0]), -1, *rest, **node.kwargs)
        is_pointwise = torch.Tag.pointwise in op.tags or op is prims.convert_element_type.default
        if not (is_pointwise or op is aten.expand.default) or op._schema.is_mutable:
            return None
        operands = {x: self._operand(x, node, rows, width) for x in node.all_input_nodes}
        if None in operands.values():
            return None
        if op is aten.expand.default:
            return self._call(op, operands[args[0]], [self._size(self._count), width])
        args, kwargs = torch.fx.map_arg((args, node.kwargs), operands.get)
        return self._call(op, *args, **kwargs)

    def _operand(self, operand: Node, user: Node, rows: _Rows, width: int) -> Node | None:
        """For an op that broadcasts."""
        if not is_tensor(operand) or not (own := shape_of(operand)):
            return operand
        wanted = shape_of(user) if width == 1 else [*shape_of(user)[:-1], own[-1]]
        if same(own, wanted):
            return self._lift(operand, rows)
        if operand in self._homes:
            return None
        if same(math.prod(own), 1 if width == 1 else own[-1]):
            return self._view(operand, [-1])
        return self._lift(
            self._call(aten.expand.default, operand, list(map(self._size, wanted))), rows
        )

    def _leave(self, user: Node, operand: Node) -> None:
        """Gives an op that works across rows only those that it had."""
        rows, value = self._homes[operand], _value(operand)
        lifted, old = self._lifted[operand, rows], user
        if user.target is aten.sym_size.int:
            new = self._size(_value(user))
        elif self._width(operand, rows) != self._columns and value.is_contiguous():
            taken = self._call(aten.index.Tensor, lifted, [rows.positions])
            old, new = operand, self._view(taken, shape_of(operand))
        elif user.target in _OF_EACH_ROW and value.is_floating_point() and not user.kwargs:
            exact = torch.promote_types(value.dtype, torch.float32)
            wide = self._call(prims.convert_element_type.default, lifted, exact)
            each = self._call(_OF_EACH_ROW[user.target], wide, [-1])
            total = self._call(user.target, self._call(aten.index.Tensor, each, [rows.positions]))
            new = self._call(prims.convert_element_type.default, total, value.dtype)
        else:
            raise _Stuck
        self._edits.append((old, new, user if old is operand else None))


def lift_slices(graph: Graph, widths: set[int]) -> None:
    """Of the tensors whose last size is one of `widths`."""
    tried = set()
    for node in list(graph.nodes):
        if node._erased or not (slicing := _slicing(node)):
            continue
        *rows, columns = shape_of(slicing[0])
        kind = (str(math.prod(rows)), str(columns))
        if isinstance(columns, int) and columns in widths and kind not in tried:
            tried.add(kind)
            _Lifter(graph, slicing[0]).run()
