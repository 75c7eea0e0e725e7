"""Each kernel's source starts with a list of what it takes from the generated `config.cuh`."""

import re

import pytest

import workbench as wb
from tests.kernels.support import normal, pair
from workbench import kernels
from workbench.kernels import GemmConfig, SparseConfig
from workbench.kernels.ops.sparse.call import prune_by_kernel

X, HEADS = normal((16, 256)), normal((1, 1, 64, 64))
CALLS = {
    "cp_async": lambda: kernels.gemm(*pair(16, 16, 130), config=GemmConfig("mma", (16, 16, 32), split_k=2)),
    "mma_prefetch": lambda: kernels.gemm(X, X.T, config=GemmConfig("mma_prefetch", (64, 64, 32))),
    "wgmma_simple": lambda: kernels.gemm(X, X.T, config=GemmConfig("wgmma_simple", (64, 16, 64))),
    "wgmma": lambda: kernels.gemm(X, X.T, config=GemmConfig("wgmma", (64, 16, 64))),
    "gemv": lambda: kernels.linear(X[:1], X),
    "fp8": lambda: kernels.linear(*[wb.quantize(X, "fp8_block")] * 2),
    "fp4": lambda: kernels.linear(X, wb.quantize(X, "mxfp4")),
    "sm120": lambda: kernels.linear(wb.quantize(X[:, :96], "mxfp4"), wb.quantize(X[:, :96], "mxfp6")),
    "sm100": lambda: kernels.gemm(X, X.T, config=kernels.Sm100Config(64)),
    "sm100 scaled": lambda: kernels.linear(*[wb.quantize(X, "mxfp4")] * 2, config=kernels.Sm100Config(128)),
    "prune": lambda: prune_by_kernel(X),
    "sparse wgmma": lambda: kernels.linear(X, wb.compress(wb.prune(X))),
    "sparse mma": lambda: kernels.linear(X, wb.compress(wb.prune(X)), config=SparseConfig("mma", (32, 16, 64))),
    "attention": lambda: kernels.attention(HEADS, HEADS, HEADS),
    "few queries": lambda: kernels.attention(HEADS, HEADS, HEADS, lengths=[64]),
    "mla": lambda: kernels.mla_decode(normal((1, 8, 576)), normal((1, 64, 576)), [64]),
    "transpose": lambda: (kernels.transpose(X), kernels.transpose(X[:3, :5])),
}


def listed(text):
    table = re.search(r"From config\.cuh:\n((?://   .*\n)+)", text)
    return set(re.findall(r"\w+", " ".join(re.findall(r"//   (.*?)  +\S", table[1])))) if table else set()


def used(text):
    return set(re.findall(r"\w+", re.sub(r"//.*|\".*?\"", "", text)))


def sees_config(name, sources):
    includes = re.findall(r'#include "(.*?)"', sources.get(name, ""))
    return name == "config.cuh" or any(sees_config(included, sources) for included in includes)


@pytest.mark.parametrize("name", CALLS)
def test_the_lists_are_what_the_sources_use_and_the_build_gives(name, monkeypatch):
    """A kernel's own file lists all that it uses. Its headers list the rest."""
    built = []
    monkeypatch.setattr(kernels.plans.Plan, "add", lambda plan, kernel, *_, **__: built.append(kernel))
    monkeypatch.setattr(kernels.plans.PlanCache, "keep", lambda cache, key, plan: plan)
    monkeypatch.setattr(kernels.plans.PlanCache, "get", lambda cache, key: None)
    CALLS[name]()
    assert built
    for kernel in (kernel for kernel in built if kernel.name != "tile_scales"):
        sources = kernel.binary.sources
        given = set(re.findall(r"(\w+) =", sources["config.cuh"]))
        texts = [sources[file] for file in sources if file != "config.cuh" and sees_config(file, sources)]
        assert listed(kernel.source) == used(kernel.source) & given, kernel.filename
        assert all(listed(text) <= used(text) & given for text in texts), kernel.filename
        assert set().union(*map(used, texts)) & given <= set().union(*map(listed, texts)), kernel.filename
