"""`as_strided` windows that reach outside their base."""

import random

import pytest
import torch
from bridge_support import DEVICE, OLD_TORCH, running

from graphopt.torch import GraphoptWarning, offsets
from graphopt.torch.windows import reaches_outside


def assert_windows_like_eager(program, starts=(2, 7, 9, 40)):
    """By default they lie before the input, across its start, between its elements and after it."""

    def each(xs):
        return list(map(program, xs, starts))

    def outcome(function):
        buffers = [torch.arange(64.0, device=DEVICE) for _ in starts]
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


@pytest.mark.skipif(OLD_TORCH, reason="PyTorch 2.11 refuses to trace it")
def test_a_scatter_before_its_base_has_room_when_its_size_depends_on_the_data(monkeypatch):
    def program(x, count):
        size = count.item()
        torch._check(size >= 1)
        torch._check(size <= 2)
        return torch.as_strided_scatter(x, x.new_ones(size), [size], [1], 2) + 1

    def noting(*args):
        made.append(window(*args))
        return made[-1]

    made, window = [], offsets._window
    monkeypatch.setattr(offsets, "_window", noting)
    inputs = torch.arange(64.0, device=DEVICE)[8:12], torch.tensor(2)
    with running(codegen=True) as run, torch._dynamo.config.patch(capture_scalar_outputs=True):
        torch.testing.assert_close(run.compile(program)(*inputs), program(*inputs))
    assert made and all(view.get_layout().offset >= 0 for view in made)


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
