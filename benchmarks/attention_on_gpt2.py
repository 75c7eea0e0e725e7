"""Attention on GPT-2's own q, k and v, beside the peers of `workbench bench attention`. It needs a Hopper GPU.

    python benchmarks/attention_on_gpt2.py HEADS.pt

If the file is missing, transformers downloads GPT-2 and fills it. That needs no GPU.
"""

import random
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch

from workbench import kernels
from workbench.profiling import bench, ceilings
from workbench.profiling.bench import models
from workbench.profiling.bench.attention import TOKENS, race
from workbench.profiling.bench.groups import OURS

MODEL, HEADS, CONTEXT, DIM = "openai-community/gpt2", 12, 1024, 64


def sample_heads():
    """Two random heads of each of the 12 layers, on a page of Python's manual: (q k v, 2, layer, token, dim)."""
    import transformers

    text = " ".join(topics["execmodel"].split())
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, truncation=True, return_tensors="pt")
    model, layers, rng = transformers.AutoModel.from_pretrained(MODEL), [], random.Random(0)
    for block in model.h:
        block.attn.c_attn.register_forward_hook(lambda module, args, qkv: layers.append(qkv.view(-1, 3, HEADS, DIM)))
    with torch.no_grad():
        model(**tokens)
    chosen = torch.stack([qkv[:, :, rng.sample(range(HEADS), 2)] for qkv in layers])
    return chosen.permute(2, 3, 0, 1, 4).bfloat16().contiguous()


def shapes():
    """Eight batches of prompts, each with its size and its ragged length."""
    rng = random.Random(models.SEED)
    for _ in range(8):
        length = models.ragged(rng, 256, CONTEXT)
        yield models.ragged(rng, 2, TOKENS // length), length


def run(heads, roofline):
    """The sampled heads stand for a layer's 12, and repeat through the batch."""
    ours, rows = {OURS: partial(kernels.attention, causal=True)}, {}
    for batch, length in shapes():
        qkv = heads.cuda()[:, torch.arange(batch) % heads.shape[1], :, :length]
        rows[f"batch {batch}, length {length}"] = race(ours, *qkv, causal=True, rounds=9)
    return bench.Result("attention-gpt2", "Causal attention on GPT-2's q, k and v", "bfloat16", rows, roofline)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    if not file.exists():
        torch.save(sample_heads(), file)
    print(run(torch.load(file), ceilings()))
