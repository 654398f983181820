"""What the Python tests share: the built command, and the package from this checkout."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "tools" / "python"

os.environ.setdefault("GRAPHOPT", str(ROOT / "build-test" / "graphopt"))
os.environ.setdefault("GRAPHOPT_LIBRARY", str(ROOT / "build" / "libgraphopt.so"))
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE), os.getenv("PYTHONPATH")]))
sys.path.insert(0, str(PACKAGE))


@pytest.fixture(autouse=True)
def short_collections():
    """Keeps PyTorch's millions of objects out of the collections that measuring memory needs."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def graphopt():
    """Runs the command, and checks its exit status unless `status` is None."""

    def run(*args, status=0, **options):
        command = [os.environ["GRAPHOPT"], *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert status is None or done.returncode == status, f"{command}\n{done.stderr}"
        return done

    return run


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton reports leaks at exit
