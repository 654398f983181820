"""The pool of pinned memory, without the driver's two calls, and the share that it may take."""

from unittest import mock

import pytest
import torch

import graphopt
from graphopt import offload, pinned

KIB = 1024


@pytest.fixture
def pool():
    made = pinned.Pool()
    made.max_offload = 1024 * KIB
    with (
        mock.patch.object(pinned, "_register") as made.register,
        mock.patch.object(pinned, "_unregister"),
    ):
        yield made


def tensor(kibibytes):
    return torch.empty(kibibytes * KIB // 4)


def test_memory_is_pinned_once_and_not_rounded(pool):
    for _ in range(3):
        hosts = [pool.empty_like(tensor(size)) for size in (192, 320, 192)]
        assert len({host.data_ptr() for host in hosts}) == 3
        del hosts
    assert (pool.register.call_count, pool.bytes) == (3, 704 * KIB)


def test_a_block_is_taken_while_any_view_of_it_lives(pool):
    view = pool.empty_like(tensor(64)).detach()[5:]
    pool.trim()
    assert pool.bytes == 64 * KIB
    pool.empty_like(tensor(64))
    assert pool.bytes == 128 * KIB
    del view
    pool.trim()
    assert pool.bytes == 0


def test_strides_are_kept(pool):
    x = torch.empty(3, 4, 5, dtype=torch.bfloat16).permute(2, 0, 1)
    host = pool.empty_like(x)
    assert (host.shape, host.stride(), host.dtype) == (x.shape, x.stride(), x.dtype)
    assert pool.empty_like(x[:0]).shape == (0, 3, 4)


def test_growing_sizes_replace_their_blocks(pool):
    for size in (64, 96, 128, 192):
        pool.empty_like(tensor(size))
    assert pool.bytes == 192 * KIB


def test_no_more_is_pinned_than_the_cap(pool):
    pool.empty_like(tensor(128))
    hosts = [pool.empty_like(tensor(512)).fill_(i) for i in range(3)]
    assert pool.bytes == 1024 * KIB
    assert [host.mean() for host in hosts] == [0, 1, 2]


def test_a_copy_to_the_host_is_finished_when_its_wait_returns():
    copy = offload._Copy(torch.ones(2), torch.empty(2))
    copy.done = event = mock.Mock()
    with (
        mock.patch.object(torch.cuda, "current_stream"),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=False),
    ):
        copy.wait()
    event.synchronize.assert_called_once()


def test_a_failure_to_pin_is_clear(pool):
    pool.register.side_effect = RuntimeError("out of memory")
    with pytest.raises(
        graphopt.Error, match=r"65,536 more bytes.*out of memory.*lower max_offload"
    ):
        pool.empty_like(tensor(64))
    assert pool.bytes == 0


@pytest.mark.parametrize(
    ("files", "ranks", "gibibytes"),
    [
        ({}, 1, 32),
        ({}, 8, 4),
        ({"memory.max": "max"}, 1, 32),
        ({"memory.max": 16 << 30, "memory.stat": f"anon {3 << 30}\nfile 99"}, 1, 6),
        ({"memory/memory.limit_in_bytes": 16 << 30}, 2, 4),
    ],
)
def test_the_share_is_of_the_containers_free_memory(tmp_path, monkeypatch, files, ranks, gibibytes):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (
        files | {"proc/meminfo": f"MemFree: 1 kB\nMemAvailable: {70 << 20} kB"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert pinned.safe_share(tmp_path) == gibibytes << 30
