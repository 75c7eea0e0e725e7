"""NVIDIA's examples of the CuTe DSL, from a checkout of CUTLASS. Each compares its result with torch's."""

from tools.sweep.case import Case

_SIZE = "--mnkl 256,256,128,1"
# Its benchmark passes the addresses of tensors that it has dropped, which is rightly a fault. So it gets no iterations.
_GROUPS = "--iterations 0 --num_groups 2 --problem_sizes_mnkl (128,256,64,1),(64,128,128,1) --tensormap_update_mode"
_ATTENTION = "--batch_size 1 --seqlen_q 128 --num_head 1"
_FP4 = "--mnkl 256,128,256,1 --a_dtype Float4E2M1FN --b_dtype Float4E2M1FN --sf_dtype Float8E4M3FN --sf_vec_size 16"
_EXAMPLES = {
    ("sm_80", "cute/ampere/kernel"): {
        "ampere-gemm": f"dense_gemm/tensorop_gemm.py {_SIZE}",
        "ampere-gemm-ragged": "dense_gemm/tensorop_gemm.py --mnkl 136,72,88,2 --a_major m --b_major n",
        "ampere-sgemm": "dense_gemm/sgemm.py --mnk 128,128,32",
        "ampere-attention": f"attention/flash_attention_v2.py {_ATTENTION} --seqlen_k 256",
        "ampere-hstu": f"attention/hstu_attention.py {_ATTENTION} --seqlen_kv 128",
        "ampere-add": "elementwise/elementwise_add.py --M 67 --N 132",
        "ampere-apply": "elementwise/elementwise_apply.py --M 128 --N 512 --op mul",
    },
    ("sm_90a", "cute/hopper/kernel"): {
        "hopper-gemm": f"dense_gemm/dense_gemm.py {_SIZE}",
        "hopper-gemm-cluster": "dense_gemm/dense_gemm.py --mnkl 264,200,136,2 --cluster_shape_mn 2,1 --a_major m",
        "hopper-gemm-fp8": f"dense_gemm/dense_gemm.py {_SIZE} --a_dtype Float8E4M3FN --b_dtype Float8E4M3FN",
        "hopper-persistent": f"dense_gemm/dense_gemm_persistent.py {_SIZE}",
        "hopper-fp8-promoted": "dense_gemm/dense_gemm_fp8_2xacc.py --mnkl 256,256,512,1",
        "hopper-fp8-gelu": f"dense_gemm/dense_gemm_fp8_gelu_persistent.py {_SIZE}",
        "hopper-grouped": f"grouped_gemm/grouped_gemm.py {_GROUPS} SMEM",
        "hopper-grouped-gmem": f"grouped_gemm/grouped_gemm.py {_GROUPS} GMEM",
        "hopper-attention": "attention/fmha.py --q_shape 1,256,1,64 --k_shape 1,256,1,64",
        "hopper-norm": "cta_norm/cta_norm.py --M 8 --N 1024",
    },
    ("sm_120a", "cute/blackwell_geforce/kernel"): {
        "sm120-gemm": f"dense_gemm/dense_gemm.py {_SIZE}",
        "sm120-nvfp4": f"blockscaled_gemm/dense_blockscaled_gemm_persistent_cooperative.py {_FP4}",
    },
}

# It reads its accumulators between two wgmmas, and has its only wgmma.fence before the loop. PTX asks for another.
_REAL = {"hopper-fp8-promoted": ["accumulator:dense_gemm_fp8_2xacc.py:867"]}

CASES = [
    Case(
        f"cute/{name}", f"cutlass/examples/python/CuTeDSL/{folder}", f"--arch {arch} {words}", real=_REAL.get(name, ())
    )
    for (arch, folder), examples in _EXAMPLES.items()
    for name, words in examples.items()
]
