"""`as_strided` windows that reach outside their base."""

import random

import pytest
import torch
from bridge_support import DEVICE, OLD_TORCH, running

from graphopt.torch import GraphoptWarning
from graphopt.torch.windows import reaches_outside


def assert_windows_like_eager(program, offsets=(2, 7, 9, 40)):
    """By default they lie before the input, across its start, between its elements and after it."""

    def each(xs):
        return list(map(program, xs, offsets))

    def outcome(function):
        buffers = [torch.arange(64.0, device=DEVICE) for _ in offsets]
        return function([buffer[8:24:4] for buffer in buffers]), buffers

    with running(codegen=True) as run:
        torch.testing.assert_close(outcome(run.compile(each)), outcome(each))
    return run


def written_window(x, offset):
    x.as_strided([2], [1], offset).mul_(2)
    return x.sum()


def window_beside_a_write(x, offset):
    return torch.as_strided(x.add_(1), [2], [1], offset) + 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("wrap", [lambda f: f, torch.compiler.nested_compile_region])
@pytest.mark.parametrize("program", [written_window, window_beside_a_write])
def test_a_window_outside_a_written_input_runs_uncompiled(program, wrap, mode):
    for offset in 2, 7, 9, 40:
        with mode(), pytest.warns(GraphoptWarning, match="reaches outside an input"):
            assert_windows_like_eager(wrap(program), [offset])


def test_a_window_outside_an_input_that_is_only_read_is_compiled():
    assert assert_windows_like_eager(lambda x, at: x.as_strided([2], [1], at) + 1).graphs


@pytest.mark.skipif(OLD_TORCH, reason="PyTorch 2.11 refuses to trace it")
def test_a_scatter_outside_its_base_stays_inside_its_buffer():
    def program(x, offset):
        return torch.as_strided_scatter(x, x[:2] * 2, [2], [1], offset) + 1

    assert assert_windows_like_eager(program).graphs


def test_windows_are_told_from_their_elements():
    choose, storage = random.Random(0), torch.arange(400)
    for _ in range(2000):
        cuts = [
            slice(choose.randrange(2), choose.randint(3, 6), choose.randint(1, 2)) for _ in "ab"
        ]
        base = storage[20:56].view(6, 6)[tuple(cuts)].transpose(0, choose.randrange(2))
        own = base[choose.randrange(len(base)) :, :: choose.randint(1, 3)]
        assert not reaches_outside(base, own.shape, own.stride(), own.storage_offset())
        window = (
            choose.choices([1, 2, 3], k=2),
            choose.choices(range(8), k=2),
            choose.randint(18, 58),
        )
        if not torch.isin(storage.as_strided(*window).flatten(), base.flatten()).all():
            assert reaches_outside(base, *window)
