"""Runs triage on small real models, in bfloat16 with dropout, and with planted faults.

python tools/bench/triage.py [NAME...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """\
import torch
import transformers

{planted}
torch.manual_seed(0)
config = transformers.AutoConfig.for_model({kind!r}, **{settings!r})
model = transformers.{head}.from_config(config).to(torch.{dtype}).train()
compiled, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(2):
    optimizer.zero_grad()
    compiled({batch}).loss.backward()
    optimizer.step()
"""
TOKENS = "input_ids=(tokens := torch.randint(3, 96, (2, 16))), labels=tokens"
IMAGES = "pixel_values=torch.randn(4, 3, 16, 16).bfloat16(), labels=torch.arange(4) % 2"
TEXT = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = {**SIZES, "intermediate_size": 64}
DECODER = {**TEXT, **WIDE, "attention_dropout": 0.1, "use_cache": False}
GROUPED = {**DECODER, "num_key_value_heads": 1, "head_dim": 16}
CAUSAL, MASKED = "AutoModelForCausalLM", "AutoModelForMaskedLM"
VISION = "AutoModelForImageClassification"
MODELS = {
    "llama": (CAUSAL, GROUPED),
    "gpt2": (CAUSAL, {**TEXT, **SIZES, "use_cache": False}),
    "bert": (MASKED, {**TEXT, **WIDE}),
    "vit": (VISION, {**WIDE, "image_size": 16, "patch_size": 4, "hidden_dropout_prob": 0.1}),
    "mobilenet_v1": (VISION, {"image_size": 16, "depth_multiplier": 0.03}),
    "opt": (CAUSAL, {**DECODER, "ffn_dim": 64, "word_embed_proj_dim": 32}),
    "gpt_neox": (CAUSAL, {**DECODER, "hidden_dropout": 0.1}),
    "qwen3": (CAUSAL, GROUPED),
    "gemma": (CAUSAL, GROUPED),
    "distilbert": (MASKED, {**TEXT, **SIZES, "hidden_dim": 64}),
}
# By name: the fault, and the op that triage must find.
FAULTS = {
    "lowering": (
        """\
from torch._inductor import lowering
rsqrt = lowering.lowerings[torch.ops.aten.rsqrt.default]
lowering.lowerings[torch.ops.aten.rsqrt.default] = lambda x: lowering.mul(rsqrt(x), 1.01)
""",
        "rsqrt",
    ),
    "pass": (
        """\
def drop_negation(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.neg.default):
        node.target = torch.ops.aten.abs.default
import torch._inductor.config
torch._inductor.config.post_grad_custom_post_pass = drop_negation
""",
        "neg",
    ),
}


def triage(name: str) -> bool:
    planted, wanted = FAULTS.get(name, ("", None))
    kind = "llama" if planted else name
    head, settings = MODELS[kind]
    batch = IMAGES if head == VISION else TOKENS
    text = SCRIPT.format(
        planted=planted, kind=kind, settings=settings, head=head, dtype="bfloat16", batch=batch
    )
    with tempfile.TemporaryDirectory() as folder:
        script, start = Path(folder, "train.py"), time.monotonic()
        script.write_text(text)
        command = [sys.executable, "-m", "graphopt.triage", "-o", folder, str(script)]
        status = subprocess.run(command, check=False).returncode
        found = json.loads(Path(folder, "triage.json").read_text()) if status in (0, 1) else {}
    right = wanted in found.get("ops", ()) if planted else status == 0 and found["calls"] > 0
    facts = {key: found.get(key) for key in ("stage", "ops", "pass", "calls", "unchecked")}
    print(f"{name}: {'right' if right else 'WRONG'} in {time.monotonic() - start:.0f} s; {facts}")
    return right


if __name__ == "__main__":
    results = [triage(name) for name in sys.argv[1:] or [*MODELS, *FAULTS]]
    sys.exit(not all(results))
