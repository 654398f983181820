"""The pass `chunk` under PyTorch: as FX output, and through the bridge."""

import copy
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bridge_support import running
from torch.profiler import ProfilerActivity, profile

import graphopt.torch
from graphopt.torch import chunks

sys.path.insert(0, str(Path(__file__).parents[2] / "tools" / "generate"))
import rows

F = torch.nn.functional
slow = pytest.mark.skipif(not os.getenv("GRAPHOPT_SLOW"), reason="compiles several graphs")


@pytest.fixture(autouse=True)
def _fresh_compiles():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def gradients(loss, tensors, scale=1.0):
    return torch.autograd.grad(loss(*tensors) * scale, [t for t in tensors if t.requires_grad])


def cross_entropy(x, w, labels):
    logits = (x @ w.T).float() if x.itemsize == 2 else x @ w.T
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def batch(length, dtype=torch.float32, vocab=1001):
    x, w = torch.randn(2, length, 8), torch.randn(vocab, 8) / 4
    labels = torch.randint(vocab, (2, length))
    return x.to(dtype).requires_grad_(), w.to(dtype).requires_grad_(), labels


@pytest.mark.parametrize("seed", range(6))
def test_fx_output_of_a_random_loss_matches_eager(seed):
    rows.check(seed)


@slow
@pytest.mark.parametrize("seed", range(100, 120))
def test_a_compiled_random_loss_matches_eager(seed):
    rows.check(seed, codegen=True)


def _indexed(z, y):
    return z.log_softmax(-1)[torch.arange(2)[:, None], torch.arange(9), y - 20].sin().sum()


def _ranged(z, y):
    return z.flatten(0, 1).log_softmax(-1)[range(18), y.flatten()].mean()


def _shuffled(z, y):
    return z.flatten(0, 1).log_softmax(-1)[range(17, -1, -1), y.flatten()].mean()


def _gathered(z, y):
    return z.log_softmax(-1).gather(-1, y[..., None]).sin().sum()


def _stacked(z, y):
    return torch.stack([z, -z]).logsumexp(0).mean((1, 2)).sin().sum()


@pytest.mark.parametrize("loss_of", [_indexed, _ranged, _shuffled, _gathered, _stacked])
def test_other_spellings_of_a_loss_are_chunked(loss_of):
    def loss(x, w, labels):
        return loss_of(torch.einsum("bsh,vh->bsv", x, w), labels)

    tensors = batch(9, vocab=37)
    with running(chunk_rows=4) as run:
        got = gradients(run.compile(loss), tensors)
    torch.testing.assert_close(got, gradients(loss, tensors))
    assert bool(run.session.reports[0]["chunk"]["loops"]) == (loss_of is not _shuffled)
    assert "scatter_add" not in run.ops()


def _scores(z, y):
    return z.log_softmax(-1).gather(-1, y[..., None]).sum((1, 2))


def _pairs(z, y):
    (chosen, rejected), labels = z.chunk(2), y.chunk(2)
    return F.logsigmoid(_scores(chosen, labels[0]) - _scores(rejected, labels[1])).sum()


def _pairs_and_likelihood(z, y):
    chosen, rejected = _scores(z[:, :-1], y[:, 1:]).chunk(2)
    likelihood = F.cross_entropy(z[:1][:, :-1].flatten(0, 1), y[:1, 1:].flatten())
    return F.logsigmoid(chosen - rejected).sum() + likelihood + z[1:].detach().mean()


def _two_tokens_ahead(z, y):
    return sum(F.cross_entropy(z[:, :-n].flatten(0, 1), y[:, n:].flatten()) for n in (1, 2))


def _difference(z, y):
    return _scores(z[:1] - z[1:], y[:1]).sum()


@pytest.mark.parametrize("loss_of", [_pairs, _pairs_and_likelihood, _two_tokens_ahead, _difference])
def test_slices_of_the_batch_and_several_slices_are_chunked(loss_of):
    def loss(x, w, labels):
        return loss_of(x @ w.T, labels)

    with running(chunk_rows=4) as run:
        compiled = run.compile(loss)
        for length in 9, 12:
            x, _, labels = tensors = batch(length, vocab=37)
            for tensor in x, labels:
                torch._dynamo.mark_dynamic(tensor, 1)
            torch.testing.assert_close(gradients(compiled, tensors), gradients(loss, tensors))
    (report,) = run.session.reports
    assert bool(report["chunk"]["loops"]) == (loss_of is not _difference)


def test_rows_that_the_data_selects_are_chunked():
    def loss(x, w, labels):
        return (x.flatten(0, 1)[labels.flatten() > 9] @ w.T).sin().sum()

    tensors = batch(9, vocab=37)
    with running(chunk_rows=4) as run:
        got = gradients(run.compile(loss), tensors)
    torch.testing.assert_close(got, gradients(loss, tensors))
    assert run.session.reports[0]["chunk"]["loops"]


def test_a_limit_chunks_the_logits_with_one_body_for_all_lengths():
    chunks._program.cache_clear()
    logits_bytes = 2 * 700 * 1001 * 4
    with graphopt.torch.enabled(max_peak=logits_bytes // 3, strict=True):
        compiled = torch.compile(cross_entropy, dynamic=True)
        for length in 700, 333, 5, 700:
            tensors = batch(length)
            expected = gradients(cross_entropy, tensors, 3)
            torch.testing.assert_close(gradients(compiled, tensors, 3), expected)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
            gradients(compiled, tensors)
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    assert 0 < torch.tensor([e.nbytes() for e in events]).cumsum(0).max() < logits_bytes // 3
    assert chunks._program.cache_info().currsize >= 1


@slow
def test_bfloat16_gradients_lose_little_to_many_chunks():
    tensors = batch(1024, torch.bfloat16, vocab=64)
    exact = gradients(cross_entropy, [t.double() if t.requires_grad else t for t in tensors])
    whole = gradients(torch.compile(cross_entropy), tensors)
    torch.compiler.reset()
    with graphopt.torch.enabled(chunk_rows=16, strict=True) as session:
        chunked = gradients(torch.compile(cross_entropy), tensors)
    assert session.reports[0]["chunk"]["loops"]
    for ours, theirs, right in zip(chunked, whole, exact, strict=True):
        assert (ours - right).norm() <= 1.5 * (theirs - right).norm()


@slow
def test_float16_training_with_a_scaler_gives_the_same_losses():
    def train():
        torch.compiler.reset()
        torch.manual_seed(0)
        x, w, labels = batch(256)
        optimizer, scaler = torch.optim.Adam([x, w], 0.05), torch.amp.GradScaler("cpu")
        compiled, losses = torch.compile(cross_entropy), []
        for _ in range(8):
            with torch.autocast("cpu", torch.float16):
                losses.append(compiled(x, w, labels))
            scaler.scale(losses[-1] / 1000).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return torch.stack(losses).detach()

    expected = train()
    with graphopt.torch.enabled(chunk_rows=64, strict=True) as session:
        torch.testing.assert_close(train(), expected, rtol=1e-4, atol=0)
    assert len(session.reports[0]["chunk"]["loops"]) == 2
    assert expected[-1] < 0.95 * expected[0]


CACHED = """
import torch, graphopt.torch
session = graphopt.torch.enable(chunk_rows=8, strict=True)
x, w = torch.randn(21, 4), torch.randn(4, 33, requires_grad=True)
loss = lambda: (x @ w).logsumexp(-1).mean()
torch.testing.assert_close(*(torch.autograd.grad(f(), w) for f in (torch.compile(loss), loss)))
print(len(session.reports), graphopt.torch.chunks._program.cache_info().currsize)
"""


@slow
def test_a_loop_survives_pytorchs_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    runs = [subprocess.check_output([sys.executable, "-c", CACHED], text=True) for _ in range(2)]
    assert runs == ["1 1\n", "0 1\n"]


def test_drop_logits_changes_only_training_on_labels():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 99, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    plain = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2))
    model = copy.deepcopy(graphopt.torch.drop_logits(copy.deepcopy(plain)))
    tokens = torch.randint(99, (2, 9))
    graphs = []
    compiled = torch.compile(model, backend=lambda gm, _: graphs.append(gm) or gm, fullgraph=True)
    output = compiled(input_ids=tokens, labels=tokens, use_cache=False)
    assert output.logits is None and len(graphs[0].graph.output_node().args[0]) == 1
    torch.testing.assert_close(output["loss"], plain(tokens, labels=tokens).loss)
    output.loss.backward()
    assert model.lm_head.weight.grad is not None
    assert "labels" in inspect.signature(model.forward).parameters
    assert model(tokens).logits is not None
    assert model.eval()(tokens, labels=tokens).logits is not None
    assert torch.equal(*(m.generate(tokens, max_new_tokens=2) for m in (model, plain.eval())))


@pytest.mark.parametrize("breaks", [False, True])
def test_drop_logits_keeps_them_inside_the_graph_that_makes_them(breaks):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=99, n_embd=8, n_layer=1, n_head=2, use_cache=False)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(99, (2, 9))
    if breaks:
        model.transformer.ln_f.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    returned = []

    def backend(graph, _):
        returned.extend(node.meta["example_value"] for node in graph.graph.output_node().args[0])
        return graph

    torch.compiler.reset()
    compiled = torch.compile(graphopt.torch.drop_logits(model), backend=backend)
    output = compiled(input_ids=tokens, labels=tokens)
    assert output.logits is None and output.loss.requires_grad
    assert returned and not [value for value in returned if 99 in value.shape]
    assert compiled.eval()(input_ids=tokens, labels=tokens).logits is not None
