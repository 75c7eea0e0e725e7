"""Pictures and widgets. Each name loads its module on first use, so a terminal command never waits for Jupyter's."""

from importlib import import_module
from typing import Any

_MODULES = {
    "annotated": ["annotate"],
    "attention_maps": ["attention_tiles", "explore_attention_budget", "explore_handover", "handover", "mla_shares"],
    "softmax_steps": ["explore_softmax", "softmax_step"],
    "compiled": ["assembly"],
    "faults": ["diagnose", "fault", "traceback_lines"],
    "stops": ["stop"],
    "bars": ["counts", "timings"],
    "bench_chart": ["bench"],
    "bank_maps": ["banks", "wavefronts"],
    "budgets": ["budget", "explore_budget", "tile_order"],
    "clusters": ["cluster", "explore_cluster"],
    "descriptors": ["descriptor", "explore_descriptor"],
    "pipelines": ["explore_pipeline", "pipeline"],
    "transfers": ["explore_box", "explore_mbarrier", "mbarrier", "tma_box"],
    "narrow_floats": ["explore_float", "float_bits", "number_line"],
    "quantization": ["explore_block", "explore_errors", "format_errors", "one_block"],
    "block_scaled": [
        "containers",
        "explore_scale_tiles",
        "explore_scales",
        "explore_sm120",
        "scale_sources",
        "scale_tiles",
        "sm120_tile",
    ],
    "promotion": ["by_batch", "e2m1_in_bf16", "explore_promotion", "sum_bits"],
    "level_views": ["level_table", "lines_of_code"],
    "comparison": ["compare"],
    "controls": ["LiveView", "live", "slider"],
    "display": ["mimebundle", "show"],
    "explorers": ["explore_algebra", "explore_layout", "explore_ldmatrix", "explore_mma", "explore_swizzle"],
    "fragment_maps": ["fragments"],
    "dumps": ["memory_dump"],
    "excerpts": ["code", "source"],
    "flames": ["flamegraph"],
    "heatmaps": ["heatmap"],
    "rooflines": ["roofline"],
    "timelines": ["timeline"],
    "gemm_views": ["explore_gemm", "tiling"],
    "grid": ["Grid"],
    "notes": ["facts", "note"],
    "panel": ["Field", "Panel"],
    "probe_maps": ["gathered", "holders", "movers"],
    "za_maps": ["explore_za", "za"],
    "za_steps": ["explore_outer_products", "outer_product", "step_through"],
    "sme_kernels": ["explore_sme_kernels"],
    "sparsity": ["sparse_metadata"],
    "plotting": ["figure", "styled"],
}
_HOME = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["theme", *_HOME]


def __getattr__(name: str) -> Any:
    if name == "theme":
        return import_module(f"{__name__}.theme")
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
