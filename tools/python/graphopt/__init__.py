"""graphopt from Python.

`graphopt.Module` calls the library in process and needs no PyTorch. `graphopt.torch` puts its
passes into torch.compile, and `python -m graphopt.capture` writes a script's graphs as JSON.
"""

from graphopt.library import Error, Module, Status, version

__all__ = ["Error", "Module", "Status", "version"]
