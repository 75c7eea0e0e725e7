# after: def strided
assert _.error is None
costs = {stride: layout.wavefronts("ld.b32", 4 * stride * np.arange(32)) for stride in range(34)}
assert all(costs[stride] == np.gcd(stride, 32) for stride in range(1, 34))
assert costs[0] == 1

# after: counts = first_column(
assert np.array_equal(out, x[::32]) and (counts["shared_wavefronts"], counts["ideal_wavefronts"]) == (64, 33)
assert first_column.edited("PITCH = 32", "PITCH = 33")(1, 32, (out, x)).report.counts["shared_wavefronts"] == 33

# after: read = Access.matrices
assert layout.wavefronts("ldmatrix.x4", read.addresses(plain, "bf16")[0]) == 32
assert [layout.wavefronts(f"ld.b{8 * n}", n * np.arange(32)) for n in (4, 8, 16)] == [1, 2, 4]
assert read.cost(layout.Layout(shape, (72, 1)), "bf16") == (16, 16)

# after: swizzled = ComposedLayout
assert swizzled(0, 8) - swizzled(0, 0) == 8
assert swizzled(1, 8) - swizzled(1, 0) == -8
assert read.cost(swizzled, "bf16") == (16, 16)
assert plain(5, 26) == 346 == 0b101_011_010 and swizzled(5, 26) == 370 == 0b101_110_010

# after: def probe
assert _.error is None
for rows, bits, padding, wavefronts in ((16, 2, 0, 32), (32, 3, 0, 32), (16, 0, 8, 16)):
    settings = rows, 64, Swizzle(bits, 3, 3), padding
    dump = banks.round_trip(*settings)
    assert np.array_equal(dump.shared, dump.predicted) and np.array_equal(dump.tile, banks.numbered(rows, 64))
    predicted, ideal = Access.matrices("ldmatrix.x4", (rows, 64)).cost(dump.layout, "bf16")
    assert banks.round_trip(*settings, simulate=True).wavefronts("ldmatrix_x4") == predicted == wavefronts
    assert ideal == rows

# after: banks.tma_tile(
for width in (32, 64, 128):
    dump = banks.tma_tile(16, width)
    assert np.array_equal(dump.shared, dump.predicted)
assert dump.layout.swizzle == swizzle
assert layout.parse("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)")(1, 0) == 72

# after: viz.explore_swizzle((32, 32)
assert _.error is None and layout.tma_swizzle(128, "f32") == Swizzle(3, 2, 3)
floats = ComposedLayout(layout.row_major((32, 32)), layout.tma_swizzle(128, "f32"))
taken, ideal = Access.columns("ld.b32", (32, 32), "f32").cost(floats, "f32")
assert taken == 4 * ideal
assert Access.rows("ld.b32", (32, 32), "f32").cost(floats, "f32") == (32, 32)

# after: layout.find_swizzles(
assert [fix.tma_mode for fix in fixes] == [None, 128]

# after: gemm_configs.race(
for bits, (width, times) in enumerate({0: 8, 32: 4, 64: 2, 128: 1}.items()):
    assert read.cost(ComposedLayout(plain, layout.tma_swizzle(width, "bf16")), "bf16") == (16 * times, 16)
    assert layout.tma_swizzle(width, "bf16").bits == bits
for width in (32, 64):
    narrow = (16, width // 2)
    tile = ComposedLayout(layout.row_major(narrow), layout.tma_swizzle(width, "bf16"))
    taken, ideal = Access.matrices("ldmatrix.x4", narrow).cost(tile, "bf16")
    assert taken == ideal

# after: speed=True
assert _.error is None

# after: forgetful =
wrong = dump.tile != banks.numbered(16, 64)
assert np.flatnonzero(~wrong.any(axis=1)).tolist() == [0, 8]
assert np.array_equal(np.sort(dump.tile), banks.numbered(16, 64))
