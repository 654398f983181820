"""Architectures from transformers, timm and torchvision train as they do in eager PyTorch."""

import functools
from unittest import mock

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from bridge_support import DEVICE, assert_trains_like_eager, running
from torch.utils import checkpoint

VOCABULARY = 64
DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
}
ENCODER = {key: DECODER[key] for key in list(DECODER)[:4]}


def language(kind, head="CausalLM", attention="sdpa", **settings):
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCABULARY, use_cache=False, **tokens, **settings
    )
    factory = getattr(transformers, f"AutoModelFor{head}")
    return factory.from_config(config, attn_implementation=attention)


def text_loss(model, tokens):
    return model(input_ids=tokens, labels=tokens).loss


def image_loss(model, images, labels):
    return F.cross_entropy(model(images), labels)


def text(batch=2, length=8):
    return (torch.randint(3, VOCABULARY, (batch, length)),)


def images(batch=4, side=16):
    return torch.randn(batch, 3, side, side), torch.randint(5, (batch,))


def gpt2():
    model = language("gpt2", n_embd=32, n_layer=1, n_head=2, n_positions=16)
    model.loss_type = "ForCausalLM"
    return model


def checkpoint_layers(model, **options):
    def forward(self, *args, **kwargs):
        layer = functools.partial(plain, self, **kwargs)
        return checkpoint.checkpoint(layer, *args, use_reentrant=False, **options)

    kind = type(model.model.layers[0])
    plain = kind.forward
    for layer in model.model.layers:
        layer.__class__ = type(kind.__name__, (kind,), {"forward": forward})


def from_timm(name, **settings):
    return lambda: timm.create_model(name, num_classes=5, **settings)


def resnet():
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=5)
    model.layer2 = model.layer3 = model.layer4 = torch.nn.Identity()
    model.fc = torch.nn.Linear(64, 5)
    return model


TEXT_MODELS = {
    "gpt2": gpt2,
    "t5": lambda: language(
        "t5",
        "Seq2SeqLM",
        "eager",
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
    ),
    "gemma": lambda: language("gemma", **DECODER),
    "gpt_neox": lambda: language("gpt_neox", **ENCODER),
}
IMAGE_MODELS = {
    "vit": from_timm("vit_tiny_patch16_224", img_size=16, patch_size=8, depth=1, embed_dim=24),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224",
        img_size=16,
        window_size=2,
        embed_dim=8,
        depths=(2,),
        num_heads=(2,),
    ),
    "convnext": lambda: timm.models.ConvNeXt(
        num_classes=5, depths=(1, 0, 0, 1), dims=(8,) * 4, patch_size=1, drop_path_rate=0.2
    ),
    "mixer": lambda: timm.models.MlpMixer(
        num_classes=5, img_size=16, patch_size=8, num_blocks=1, embed_dim=16
    ),
    "resnet": resnet,
    "mobilenet_v2": lambda: torchvision.models.MobileNetV2(
        5, width_mult=0.25, inverted_residual_setting=[[2, 32, 1, 1]]
    ),
    "densenet": lambda: torchvision.models.DenseNet(4, (2,), 8, 2, num_classes=5),
}


@pytest.fixture(autouse=True)
def _setup():
    torch.manual_seed(0)
    # The attention layers of transformers set a context variable.
    with torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True):
        yield


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_language_model(name):
    with running(codegen=name == "gpt2") as run:
        assert_trains_like_eager(run, TEXT_MODELS[name](), text_loss, [text()])


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_model(name):
    with running() as run:
        assert_trains_like_eager(run, IMAGE_MODELS[name](), image_loss, [images(), images()])


def test_bert_under_autocast():
    model = language("bert", "MaskedLM", **ENCODER)
    with running() as run:
        loss = torch.autocast(DEVICE, torch.bfloat16)(text_loss)
        # A fused kernel rounds to bfloat16 less often than eager does, with or without graphopt.
        assert_trains_like_eager(run, model, loss, [text()], 0.4 if run.codegen else 0.2)


def test_mistral_with_dynamic_shapes():
    model, batches = language("mistral", **DECODER), [text(2, 7), text(3, 11)]
    with running() as run:
        assert_trains_like_eager(run, model, text_loss, batches, dynamic=True)
    assert len(run.session.reports) == 1


def test_llama_with_full_checkpointing():
    model = language("llama", attention="eager", attention_dropout=0.2, **DECODER)
    checkpoint_layers(model)
    with running() as run:
        assert_trains_like_eager(run, model, text_loss, [text()])
    assert run.ops(-1).count("mm") > 2 * run.ops(0).count("mm")  # gradients, and the forward again


def test_qwen2_with_selective_checkpointing():
    keep_products = functools.partial(
        checkpoint.create_selective_checkpoint_contexts,
        [torch.ops.aten.mm.default, torch.ops.aten.addmm.default],
    )
    model = language("qwen2", attention="eager", **DECODER)
    checkpoint_layers(model, context_fn=keep_products)
    with running() as run:
        assert_trains_like_eager(run, model, text_loss, [text()])
    forward, backward = run.ops(0), run.ops(-1)
    linears = sum(isinstance(module, torch.nn.Linear) for module in model.modules())
    assert (backward.count("mm"), backward.count("addmm")) == (2 * linears, 0)  # only gradients
    assert backward.count("bmm") > 2 * forward.count("bmm") - 2


def test_torchvision_vit_under_a_budget():
    def vit():
        model = torchvision.models.VisionTransformer(16, 2, 3, 2, 8, 32, 0.1, num_classes=5)
        torch.nn.init.normal_(model.heads.head.weight)
        return model

    with running(memory_budget=0.1) as run:
        assert_trains_like_eager(run, vit(), image_loss, [images()])
    assert run.ops(-1).count("addmm") > 0


def test_flex_attention():
    from torch.nn.attention import flex_attention as flex

    class Attention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = torch.nn.Linear(32, 96)
            self.slopes = torch.nn.Buffer(torch.tensor([0.1, 0.2]))

        def forward(self, x):
            def alibi(score, batch, head, query, key):
                return score + self.slopes[head] * (key - query)

            q, k, v = self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            return flex.flex_attention(q, k, v, alibi).square().mean()

    # Only the GPU has its backward in Inductor. Op by op it runs anywhere.
    with running(triton=True) as run, mock.patch.object(flex, "_validate_device", lambda *_: None):
        batches = [(torch.randn(2, 128, 32),)]
        assert_trains_like_eager(run, Attention(), lambda model, x: model(x), batches, 0.02)
    assert "flex_attention_backward" in run.ops()
