# after: c = np.zeros((len(a), len(b))
assert steps.total == 1 and np.array_equal(c, np.outer(a, b))
assert steps[0].instruction.text == "fmopa za0.s, p1/m, p0/m, z0.s, z1.s"

# after: row_numbers =
lengths = arm.LENGTHS if machine.emulator else [machine.svl]
for svl in lengths:
    tiles = sme.read_tiles(np.indices((svl // 8, svl // 8), np.uint8)[0], "S")[:, :, 0]
    tile, r = np.indices(tiles.shape)
    assert np.array_equal(tiles, 4 * r + tile)

x = np.random.default_rng(1).standard_normal((37, 50), np.float32)
assert all(np.array_equal(sme.transpose(x, svl), x.T) for svl in lengths)

# after: viz.explore_outer_products(
view = _
assert view.error is None and "za0.s" in view.result[0].text and "k: 1\n" in view.result[0].text
if machine.emulator:
    assert view.controls["step"].last == 11
    assert all("past the edge" in view.set(svl=512, step=step)[0].text for step in (5, 6, 7))

# The picture of packing, a few cells before, has the kernel's own order.
if machine.emulator:
    plan = sme.plan_gemm(np.float32(element[:m].filled()), np.ones((k, 1), np.float32), 32 * side, "one-tile")
    plan.run()
    assert np.array_equal(plan.args[6][: element.size], packed["element"].filled(0).ravel())

# after: counted =
for kernel, loads in {"one-tile": 2, "2x2": 1, "sme2": 0.25}.items():
    assert np.allclose(plans[kernel].c, a.astype(np.float64) @ b, atol=1e-3)
    assert counted[kernel].totals["outer_products"] == 65_536 and counted[kernel].loads_per_multiply == loads

# after: viz.explore_sme_kernels(
assert _.error is None

# after: issued = {}
assert list(issued.values()) == [1024, 512, 512, 256]
for dtype in (np.float32, ml_dtypes.bfloat16, np.float16, np.int8):
    product = sme.sme_gemm(a.astype(dtype), b.astype(dtype), svl=512)
    assert np.array_equal(product, a @ b)
assert product.dtype == np.int32

# after: samples, n = x.shape
assert np.array_equal(g, x.T @ x)
g[:] = 0
gram_sve(x, g, samples, n, svl=512)
assert np.array_equal(g, x.T @ x)
assert totals["SVE"]["vector_fma"] == 16 * totals["SME"]["outer_products"]

# after: careless(a, a
assert np.array_equal(c, np.outer(a, a))
