"""What is known of a symbolic size, from its text as SymPy prints it."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "USub": operator.neg,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "CeilDiv": lambda a, b: -(-a // b),
    "ModularIndexing": lambda a, b, c: a // b % c,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "RoundToInt": round,
    "Identity": lambda a: a,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), math.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
}


def _parse(size: object) -> ast.expr:
    try:
        return ast.parse(str(size), mode="eval").body
    except SyntaxError:  # "?"
        return ast.Name("unknown")


def traced_value(size: object, hints: Mapping[str, int]) -> int | None:
    """Its value when the graph was traced, if the symbols' hints give it."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return hints[name]
            case ast.UnaryOp(op, operand):
                return _OPERATIONS[type(op).__name__](value(operand))
            case ast.BinOp(left, op, right):
                return _OPERATIONS[type(op).__name__](value(left), value(right))
            case ast.Call(ast.Name(name), arguments):
                return _OPERATIONS[name](*map(value, arguments))
        raise KeyError(node)

    try:
        return int(value(_parse(size)))
    except (KeyError, ArithmeticError):
        return None


def divisor(size: object) -> int:
    """A number that divides it at any values of its symbols: 16 for `16*s0 + 32`, and 0 for 0."""

    def factor(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return factor(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return math.gcd(factor(left), factor(right))
            case ast.BinOp(left, ast.Mult(), right):
                return factor(left) * factor(right)
        return 1

    return factor(_parse(size))
