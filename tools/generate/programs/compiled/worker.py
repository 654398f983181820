"""Runs programs in a process of their own."""

import contextlib
import multiprocessing
from multiprocessing.connection import Connection

import torch

from .source import generate
from .verdict import verdict

TIMEOUT_SECONDS = 300


def _serve(connection: Connection, device: str) -> None:
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError):
        while True:
            seed, compiler = connection.recv()
            connection.send(verdict(generate(seed), compiler, device))


class Worker:
    """A process, which is replaced when wrong code crashes it or leaves its GPU unusable."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._start()

    def _start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        self.process = context.Process(target=_serve, args=(theirs, self.device), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, seed: int, compiler: str) -> str:
        try:
            self.connection.send((seed, compiler))
            answer = self.connection.recv() if self.connection.poll(TIMEOUT_SECONDS) else "hangs"
        except (EOFError, OSError):
            answer = "crashes"
        if answer in ("hangs", "crashes") or "CUDA error" in answer:
            self.process.kill()
            self._start()
        return str(answer)
