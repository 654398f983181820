"""Translation between FX graphs and graphopt's JSON (docs/format.md)."""

from graphopt.fx.check import Verdict, checked, diff, equiv
from graphopt.fx.encode import Encoded, encode
from graphopt.fx.writes import recording_writes

__all__ = ["Encoded", "Verdict", "checked", "diff", "encode", "equiv", "recording_writes"]
