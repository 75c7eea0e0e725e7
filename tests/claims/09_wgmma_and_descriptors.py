# after: viz.fragments(atom
rows, columns = atom.coords("C")
assert rows.shape == (128, 64 // 2)
assert (rows // 16 == np.arange(128)[:, None] // 32).all()

# after: run = small_product(
assert np.array_equal(c, exact)

# "To see that in a product"
small_product.edited("(b_tile), 16, 8 * ROW_BYTES", "(b_tile), 16, 4 * ROW_BYTES")(1, 128, (c, a_map, b_map))
assert (c == exact).all(axis=0).tolist() == [True] * 8 + [False] * 24

# `accumulate`, on accumulators that do not start as zeros.
left, top = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((64, 64), (64, 40)))
product = left.astype(np.float32) @ top.astype(np.float32)
assert np.array_equal(hopper.one_tile(left, top, c=np.nan, accumulate=False).matrix, product)
assert np.array_equal(hopper.one_tile(left, top, c=100, accumulate=True).matrix, product + 100)

# after: def read_through
assert _.error is None
assert layout.Descriptor(start=1024, leading=16, stride=1024, swizzle=128).encode() == 0x4000004000010040


def addresses(*fields):
    read = hopper.read_operand(layout.Descriptor(*fields), rows=16)
    assert np.array_equal(read.found, read.predicted)
    return read.found


opening, raised = addresses(1024, 16, 256, 32), addresses(1024, 16, 512, 32)
assert (raised == opening)[:8].all() and (raised != opening)[8:].all()
assert np.array_equal(addresses(1024, 256, 512, 32), raised)
wide = 1024 + 2 * kernels.SharedTile.for_wgmma(16, 64, "K", 128).layout.offsets()
assert np.array_equal(np.hstack([addresses(1024 + 32 * i, 256, 1024, 128) for i in range(4)]), wide)
assert addresses(1024, 128, 1024, 0)[:8, 8:].ravel().tolist() == list(range(1152, 1280, 2))

# after: def probe
assert _.error is None
for swizzle, major in ((128, "K"), (64, "K"), (64, "MN")):
    assert "wgmma read: this slice" in repr(probe(swizzle, major, 16)[0])
assert "start: 5,120" in repr(probe(64, "K", 32)[0])  # the second panel, after 64 rows of 64 bytes
at_k = layout.Descriptor(1056, 16, 512, 64)
assert hopper.read_operand(at_k, 64).bits == at_k.encode()

# The table of the offsets' jobs, with a leading offset of 4,096 and a stride offset of 2,048.
for major, swizzle, along_mn, along_k in (
    ("K", 64, (8, 2048), 16),
    ("MN", 64, (32, 4096), 2048),
    ("K", 0, (8, 2048), 4096),
    ("MN", 0, (8, 2048), 4096),
):
    found = hopper.read_operand(layout.Descriptor(1024, 4096, 2048, swizzle), 64, major).found - 1024
    assert (found[along_mn[0], 0], found[0, 8]) == (along_mn[1], along_k)

# after: gemm_configs.race(
shared_bytes_a_sum = {n: (64 + n) * 32 / (64 * n * 16) for n in (64, 256)}
assert shared_bytes_a_sum[256] / shared_bytes_a_sum[64] == 5 / 8

# after: element_at =
assert right.stride == 512
assert [element_at[address] for address in read.found[::8, 0]] == [(0, 0), (16, 0), (0, 32), (16, 32)]

# after: hopper.walk(
assert walk.found == walk.predicted and walk.found[4] == first
assert {found.encode() >> 32 for found in walk.found} == {0x40000040}
