"""The training steps that training.py measures. On the CPU they are tiny, and use no Liger."""

from collections.abc import Callable
from typing import Any

import models
import torch
import transformers

import graphopt.torch

F = torch.nn.functional
Loss = Callable[[], Any]
BETA = 0.1  # of DPO


def _preference_loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """DPO without a reference model. The first half of the batch is preferred to the second."""
    logits = model.lm_head(model.model(tokens).last_hidden_state).float()
    scores = logits.log_softmax(-1).gather(-1, tokens.roll(-1, 1)[..., None])[..., 0]
    chosen, rejected = scores.sum(1).chunk(2)
    return -F.logsigmoid(BETA * (chosen - rejected)).mean()


def _fused_preference_loss(model: Any, tokens: torch.Tensor) -> Loss:
    from liger_kernel.chunked_loss import LigerFusedLinearDPOLoss

    fused, weight = LigerFusedLinearDPOLoss(beta=BETA, use_ref_model=False), model.lm_head.weight
    return lambda: fused(weight, model.model(tokens).last_hidden_state, tokens.roll(-1, 1))[0]


def _language_task(task: str, liger: bool, device: str) -> tuple[Any, Loss]:
    name = {"capped": "small", "qwen": "qwen"}.get(task, "llama")
    if liger:
        from liger_kernel import transformers as patches

        getattr(patches, f"apply_liger_kernel_to_{'qwen2' if name == 'qwen' else 'llama'}")()
    model = models.language_model(name, device, lora=task == "lora")
    shape = (4, 96) if device == "cpu" else (16, 1024) if name == "small" else (8, 2048)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, shape, generator=generator).to(device)
    if task == "dpo" and liger:
        return model, _fused_preference_loss(model, tokens)
    if task == "dpo":
        return model, lambda: _preference_loss(model, tokens)
    if task == "blocks":
        for block in model.model.layers:
            block.compile()
        head = torch.compile(
            lambda x: model.loss_function(model.lm_head(x), tokens, model.vocab_size)
        )
        return model, lambda: head(model.model(tokens).last_hidden_state)
    return model, lambda: model(input_ids=tokens, labels=tokens).loss


def build(task: str, liger: bool, device: str) -> tuple[Any, Loss]:
    """The model, and the loss of one batch. Only the task "blocks" comes compiled."""
    is_tiny = device == "cpu"
    if task == "convnext":
        model = models.convnext(device)
        images = torch.randn(2 if is_tiny else 128, 3, 224, 224, device=device).bfloat16()
        classes = torch.randint(1000, images.shape[:1], device=device)
        return model, lambda: F.cross_entropy(model(images), classes)
    if task == "whisper":
        model = models.whisper(device)
        audio = torch.randn(2 if is_tiny else 32, 80, 3000, device=device).bfloat16()
        words = torch.randint(50000, (len(audio), 128), device=device)
        return model, lambda: model(input_features=audio, labels=words).loss
    return _language_task(task, liger and not is_tiny, device)


def train(device: str, after_backward: Callable[[Any, Any], None]) -> float:
    """Hugging Face's Trainer, on lengths that vary fourfold. Returns the mean loss."""
    model = graphopt.torch.drop_logits(models.language_model("small", device))
    unit, lengths = 8 if device == "cpu" else 128, iter([4, 8, 2, 8, 6, 3, 8, 5, 2, 7] * 3)

    def collate(rows: list[int]) -> dict[str, torch.Tensor]:
        tokens = torch.randint(model.config.vocab_size, (len(rows), unit * next(lengths)))
        return {"input_ids": tokens, "labels": tokens.clone()}

    callback = transformers.TrainerCallback()
    vars(callback)["on_pre_optimizer_step"] = lambda *_, optimizer, **__: after_backward(
        model, optimizer
    )
    arguments = transformers.TrainingArguments(
        max_steps=26,
        per_device_train_batch_size=16,
        torch_compile=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    dataset: Any = list(range(16 * 26))
    trainer = transformers.Trainer(model, arguments, collate, dataset, callbacks=[callback])
    return float(trainer.train().training_loss)
