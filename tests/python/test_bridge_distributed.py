"""Two ranks on gloo over loopback, with collectives in the graph. It is also the ranks' script."""

import json
import os
import subprocess
import sys


def rank_main(directory):
    import torch
    import torch.distributed as dist
    from bridge_support import assert_trains_like_eager, running
    from torch.distributed import _functional_collectives as collectives

    from graphopt.capture import capturing

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)

    class Summed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return collectives.wait_tensor(collectives.all_reduce(x, "sum", dist.group.WORLD))

        @staticmethod
        def backward(ctx, grad):
            return Summed.forward(ctx, grad)

    def loss(model, x):
        for layer in model:
            x = Summed.apply(layer(x).tanh())
        return x.square().mean()

    torch.manual_seed(rank)
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)))
    with running(memory_budget=0) as run, capturing(directory):
        assert_trains_like_eager(run, model, loss, [(torch.randn(4, 8),)])
    print(json.dumps([run.ops(0), run.ops(1)]))
    dist.destroy_process_group()


def test_two_ranks_match_eager_and_each_other(tmp_path):
    def start(rank):
        settings = {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo", "GRAPHOPT_TEST_DEVICE": "cpu"}
        command = [sys.executable, __file__, str(tmp_path)]
        return subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE)

    ranks = [start(0), start(1)]
    try:
        outputs = [rank.communicate(timeout=400)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second
    # In place, and not repeated in the backward even at budget 0.
    assert [half.count("all_reduce_") for half in first] == [3, 3]
    for rank in (0, 1):
        assert json.loads((tmp_path / f"rank{rank}-000-joint.json").read_text())["rank"] == rank


if __name__ == "__main__":
    rank_main(sys.argv[1])
