# after: run = fp8_product(
assert figures == {"8,192 + 31": "8,223", "16,384 + 31": "16,384"}
a[:], b[:] = (np.random.default_rng(0).integers(-4, 5, operand.shape) for operand in (a, b))
fp8_product(1, 128, (c, *maps))
assert np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)

# The library's kernels, in FP8 and in bf16.
x, w = np.ones((2, 2, 32), e4m3)
x[:, 0], w[:, 0] = 256, (32, 64)
assert fp8_sums.sums(x, w)[0].tolist() == [8223, 16384]
operands = wb.to_device(x.astype(bf16), w.astype(bf16).T, arch="sm_90a")
assert wb.to_host(kernels.gemm(*operands, out_dtype=np.float32))[0].tolist() == [8223, 16415]

# after: card, recorded =
assert same.all() and not (recorded["random"].view(np.uint32) % 2**10).any()

# after: kernel_error =
assert (kernel_error < 2**-13 * (abs(wide_a) @ abs(wide_b).T)).all()
assert kernel_error.mean() < format_error.mean() / 100

# after: viz.explore_promotion(
assert _.error is None
promoted, never = (line.y for line in _.result.data)
assert promoted[-1] < 2 * promoted[0] and never[-1] > 20 * promoted[-1]

# after: counted, stalled =
assert counted == 20480 and stalled == 2**14 == recorded["ones, not promoted"].item()

# after: kernels.Fp4Config(
assert np.allclose(result, x.astype(np.float64) @ weights.dequantize(np.float64).T, rtol=0, atol=1e-4)
assert read == weights.nbytes + x.nbytes + weights.scales.nbytes

# after: viz.by_batch(
few, many = (bench.recorded("batches").rows[f"{tokens}x8192x8192"] for tokens in (16, 1024))
assert round(few.speedup("MXFP4", "cuBLAS bf16")) == 3 and round(few.speedup("FP8", "cuBLAS bf16")) == 2
assert 0.85 < many.speedup("MXFP4", "cuBLAS bf16") < 1.1 and many.speedup("FP8", "cuBLAS bf16") > 1.5
