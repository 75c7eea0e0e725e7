"""Pictures and widgets.

`__init__.pyi` lists the names, and `__all__` those of the API. Each loads its module on first use,
so a terminal command never waits for Jupyter's.
"""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# fmt: off
__all__ = [
    "Field", "Grid", "LiveView", "Panel", "annotate", "assembly", "banks", "bench", "budget", "cluster", "code",
    "compare", "counts", "descriptor", "diagnose", "explore_algebra", "explore_box", "explore_budget",
    "explore_cluster", "explore_descriptor", "explore_errors", "explore_float", "explore_layout", "explore_ldmatrix",
    "explore_mbarrier", "explore_mma", "explore_swizzle", "explore_za", "facts", "fault", "figure", "flamegraph",
    "format_errors", "fragments", "heatmap", "instruction_descriptor", "live", "mbarrier", "note", "occupancy",
    "outer_product", "pipeline", "roofline", "show", "slider", "source", "sparse_metadata", "step_through", "stop",
    "styled", "tensor_memory", "tile_order", "tiling", "timeline", "timings", "tma_box", "traffic", "wavefronts", "za",
]
