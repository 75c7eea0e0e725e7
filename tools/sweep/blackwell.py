"""NVIDIA's examples for sm_100a, from a checkout of CUTLASS. Each compares its result with a reference of its own."""

from dataclasses import replace

from tools.sweep.case import Case
from tools.sweep.programs import cutlass

_SIZE = "--m=512 --n=512 --k=256 --iterations=1"
_EXACT = "--tolerance 0"  # The inputs of these three are small integers.
_DENSE, _PERSISTENT = f"dense_gemm/dense_gemm.py {_EXACT}", f"dense_gemm/dense_gemm_persistent.py {_EXACT}"
_SCALED = f"blockscaled_gemm/dense_blockscaled_gemm_persistent.py {_EXACT} --mnkl 256,384,512,1"
_RAGGED, _EVEN = "--mnkl 264,392,200,1", "--mnkl 256,256,256,1"


def _tile(m: int, n: int, cluster: str = "1,1", pair: bool = False) -> str:
    return f"--mma_tiler_mn {m},{n} --cluster_shape_mn {cluster}" + " --use_2cta_instrs" * pair


def _scaled(a: str, b: str, scale: str, block: int) -> str:
    return f"{_SCALED} --a_dtype {a} --b_dtype {b} --sf_dtype {scale} --sf_vec_size {block}"


_E2M1, _E4M3, _E8M0 = "Float4E2M1FN", "Float8E4M3FN", "Float8E8M0FNU"
_DSL = {
    "gemm-64x64": f"{_DENSE} {_EVEN} {_tile(64, 64)}",
    "gemm-128x256": f"{_DENSE} {_RAGGED} {_tile(128, 256)} --use_tma_store --c_dtype Float16",
    "gemm-pair-128x96": f"{_DENSE} {_RAGGED} {_tile(128, 96, '2,1', True)} --ab_dtype BFloat16 --use_tma_store",
    "gemm-pair-256x128": f"{_DENSE} {_RAGGED} {_tile(256, 128, '2,2', True)} --a_major m --b_major n --use_tma_store",
    "gemm-tf32": f"{_DENSE} {_EVEN} {_tile(128, 64)} --ab_dtype TFloat32 --a_major m --b_major n",
    "gemm-int8": f"{_DENSE} {_EVEN} {_tile(64, 128, '1,2')} --ab_dtype Int8 --acc_dtype Int32 --c_dtype Int32",
    "gemm-fp8": f"{_DENSE} {_EVEN} {_tile(256, 256, '2,1', True)} --ab_dtype {_E4M3} --a_major m --b_major n",
    "gemm-f16-sums": f"{_DENSE} {_EVEN} {_tile(128, 128)} --ab_dtype Float16 --acc_dtype Float16 --c_dtype Float16",
    "persistent-64x128": f"{_PERSISTENT} {_RAGGED} {_tile(64, 128)} --use_tma_store --c_major m",
    "persistent-pair": f"{_PERSISTENT} {_EVEN} {_tile(256, 128, '2,1', True)}",
    "dynamic": f"dense_gemm/dense_gemm_persistent_dynamic.py --mnkl 768,256,128,1 {_tile(256, 128, '2,1', True)}",
    "mxfp8-128x128": f"{_scaled('Float8E5M2', _E4M3, _E8M0, 32)} {_tile(128, 128)}",
    "mxfp4-128x192": f"{_scaled(_E2M1, _E2M1, _E8M0, 32)} {_tile(128, 192)}",
    "mixed-128x64": f"{_scaled(_E4M3, _E2M1, _E8M0, 32)} {_tile(128, 64)}",
    "mxfp4-pair-256x256": f"{_scaled(_E2M1, _E2M1, _E8M0, 32)} {_tile(256, 256, '2,1')}",
    "blockwise": f"blockwise_gemm/blockwise_gemm.py {_EVEN} {_tile(128, 128)}",
    "mixed-input": f"mixed_input_gemm/mixed_input_gemm.py {_EVEN} --mma_tiler_mnk 128,128,64 --cluster_shape_mn 1,1",
    "attention": "attention/fmha/fmha.py --q_shape 1,256,1,64 --k_shape 1,384,1,64",
}
_PRIMITIVES = (
    *("1cta_mma_a_from_tmem", "1cta_mma_mn_major", "2cta_mma_basic", "2cta_mma_blockscale_m128"),
    *("cp_narrow_a_to_tmem_mma", "mcast_clusterMxN_2cta_mma", "tmem_ld_st", "tmem_ld_to_stmatrix_transpose"),
)
# The warps of one warpgroup give setmaxnreg different counts. PTX asks for the same instruction in all four.
_REAL = {"mixed-input": ["divergence:mixed_input_gemm.py:1416"]}
# A block may exit before the other pair's last commit has arrived at its barrier.
_REAL["mcast_clusterMxN_2cta_mma"] = ["early-exit:mcast_clusterMxN_2cta_mma.py:347"]
# Threads write the tiles, and no proxy fence follows.
_REAL["01_mma"] = ["proxy-fence:01_mma_sm100.cu:289"]
# Nobody waits for the second block's scales of B, which is rightly a race. So its relaying warp gets that wait.
_WAIT = "while not prims.mbarrier_try_wait_parity(sfb_smem_full_mbar_ptr.subview(stage), phase_local): pass"
_MENDED = {"2cta_mma_blockscale_m128": [(r"( +)(if prims.elect_sync\(\):\n +leader_ab_full)", rf"\1{_WAIT}\n\1\2")]}
_EXAMPLES = "cutlass/examples/python/CuTeDSL"


def _example_70(tile: str, cluster: str) -> Case:
    """With another tile than its own, which is a pair's 256 x 128."""
    file, shapes = "70_blackwell_fp16_gemm", {"MmaTileShape_MNK": f"{tile}x64", "ClusterShape_MNK": f"{cluster}x1"}
    edits = [
        (rf"{name} = Shape<.*?>", f"{name} = Shape<_{sides.replace('x', ',_')}>") for name, sides in shapes.items()
    ]
    case = cutlass("blackwell", "70_blackwell_gemm", file, "sm_100a", _SIZE, sizes={f"{file}.cu": edits})
    return replace(case, name=f"{case.name}-{tile}")


CASES = [
    *(_example_70(tile, cluster) for tile, cluster in (("64x64", "1x1"), ("128x192", "1x2"), ("128x256", "2x1"))),
    cutlass("blackwell", "70_blackwell_gemm", "70_blackwell_fp16_gemm", "sm_100a", _SIZE),
    cutlass("blackwell", "70_blackwell_gemm", "70_blackwell_fp8_gemm", "sm_100a", _SIZE),
    *(
        cutlass("blackwell", "72_blackwell_narrow_precision_gemm", file, "sm_100a", _SIZE)
        for file in ("72a_blackwell_nvfp4_bf16_gemm", "72c_blackwell_mixed_mxfp8_bf16_gemm")
    ),
    *(
        cutlass(
            "blackwell",
            "cute/tutorial/blackwell",
            f"{name}_sm100",
            "sm_100a",
            "512 1024 128",
            "is successful",
            None,
            *_REAL.get(name, ()),
        )
        for name in ("01_mma", "02_mma_tma", "03_mma_tma_multicast", "04_mma_tma_2sm", "05_mma_tma_epi")
    ),
    *(
        Case(
            f"blackwell/{name}",
            f"{_EXAMPLES}/cute/blackwell/kernel",
            f"--arch sm_100a {words}",
            real=_REAL.get(name, ()),
        )
        for name, words in _DSL.items()
    ),
    *(
        Case(
            f"blackwell/{name}",
            f"{_EXAMPLES}/experimental/primitives/tcgen05",
            f"--arch sm_100a {name}.py",
            sizes={f"{name}.py": _MENDED.get(name, ())},
            real=_REAL.get(name, ()),
        )
        for name in _PRIMITIVES
    ),
]
