# The API, which docs/reference.md lists.
from .blackwell.instructions import instruction_descriptor as instruction_descriptor
from .blackwell.placement import tensor_memory as tensor_memory
from .charts.bars import counts as counts, timings as timings
from .charts.bench_chart import bench as bench
from .charts.flames import flamegraph as flamegraph
from .charts.heatmaps import heatmap as heatmap
from .charts.kernel_views import occupancy as occupancy, traffic as traffic
from .charts.plotting import figure as figure, styled as styled
from .charts.rooflines import roofline as roofline
from .charts.timelines import timeline as timeline
from .debug.annotated import annotate as annotate
from .debug.compiled import assembly as assembly
from .debug.faults import diagnose as diagnose, fault as fault
from .debug.stops import stop as stop
from .excerpts import code as code, source as source
from .formats.narrow_floats import explore_float as explore_float
from .formats.quantization import explore_errors as explore_errors, format_errors as format_errors
from .formats.sparsity import sparse_metadata as sparse_metadata
from .grid.grid import Grid as Grid
from .grid.panel import Field as Field, Panel as Panel
from .hopper.budgets import budget as budget, explore_budget as explore_budget, tile_order as tile_order
from .hopper.clusters import cluster as cluster, explore_cluster as explore_cluster
from .hopper.descriptors import descriptor as descriptor, explore_descriptor as explore_descriptor
from .hopper.gemm_views import tiling as tiling
from .hopper.pipelines import pipeline as pipeline
from .hopper.transfers import (
    explore_box as explore_box,
    explore_mbarrier as explore_mbarrier,
    mbarrier as mbarrier,
    tma_box as tma_box,
)
from .layouts.bank_maps import banks as banks, wavefronts as wavefronts
from .layouts.comparison import compare as compare
from .layouts.display import show as show
from .layouts.explorers import (
    explore_algebra as explore_algebra,
    explore_layout as explore_layout,
    explore_ldmatrix as explore_ldmatrix,
    explore_mma as explore_mma,
    explore_swizzle as explore_swizzle,
)
from .layouts.fragment_maps import fragments as fragments
from .notes import facts as facts, note as note
from .sme.za_maps import explore_za as explore_za, za as za
from .sme.za_steps import outer_product as outer_product, step_through as step_through
from .widgets.controls import LiveView as LiveView, live as live, slider as slider

# For the lessons, which docs/writing-lessons.md lists.
from . import theme as theme
from .attention.attention_maps import (
    attention_tiles as attention_tiles,
    explore_attention_budget as explore_attention_budget,
    explore_handover as explore_handover,
    handover as handover,
    mla_shares as mla_shares,
)
from .attention.softmax_steps import explore_softmax as explore_softmax, softmax_step as softmax_step
from .blackwell.blocks import sm100_block as sm100_block
from .charts.level_views import level_table as level_table, lines_of_code as lines_of_code
from .charts.speeds import speeds as speeds
from .formats.block_scaled import (
    containers as containers,
    explore_scale_tiles as explore_scale_tiles,
    explore_scales as explore_scales,
    explore_sm120 as explore_sm120,
    scale_sources as scale_sources,
    scale_tiles as scale_tiles,
    sm120_tile as sm120_tile,
)
from .formats.narrow_floats import float_bits as float_bits, number_line as number_line
from .formats.promotion import (
    by_batch as by_batch,
    e2m1_in_bf16 as e2m1_in_bf16,
    explore_promotion as explore_promotion,
    sum_bits as sum_bits,
)
from .formats.quantization import explore_block as explore_block, one_block as one_block
from .hopper.gemm_views import explore_gemm as explore_gemm
from .hopper.pipelines import explore_pipeline as explore_pipeline
from .layouts.display import divided as divided
from .layouts.dumps import memory_dump as memory_dump
from .layouts.probe_maps import gathered as gathered, holders as holders, movers as movers
from .sme.sme_kernels import explore_sme_kernels as explore_sme_kernels
from .sme.za_steps import explore_outer_products as explore_outer_products

# For the other packages.
from .debug.faults import traceback_lines as traceback_lines
from .layouts.display import mimebundle as mimebundle
