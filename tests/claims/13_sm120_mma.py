# after: def verdict
assert verdict(wgmma, "sm_90a") == verdict(narrow, "sm_120a") == "accepted"
assert all(
    re.search("not supported|needs sm_", each) for each in (verdict(wgmma, "sm_120a"), verdict(narrow, "sm_120"))
)
assert {name: tuple(kind) for name, kind in sm120_probes.SCALED_KINDS.items()} == {
    "mxf8f6f4": (32, 1, "ue8m0"),
    "mxf4": (64, 2, "ue8m0"),
    "mxf4nvf4": (64, 4, "ue4m3"),
}

# after: b_bytes = formats.ELEMENTS
assert np.array_equal(c, a @ b.T)

# The table of registers, in words, holds for every kind.
g, t = np.divmod(np.arange(32)[:, None], 4)
for kind in ("f8f6f4", *sm120_probes.SCALED_KINDS):
    for operand, down, across in (("A", [0, 8, 0, 8], [0, 0, 4, 4]), ("B", [0, 0], [0, 4])):
        rows, ks = sm120_probes.atom(kind).coords(operand)
        in_word = (ks.max() + 1) // 8
        assert np.array_equal(rows, (g + down).repeat(in_word, axis=1))
        assert np.array_equal(ks // in_word, (t + across).repeat(in_word, axis=1))

# after: viz.explore_scales(
assert _.error is None
lanes, places = sm120_probes.find_scale_sources("mxf4", "A", byte=2, thread=1)[:2]
assert lanes[[0, 1, 8], 0].tolist() == [2, 6, 3] and places[0].tolist() == [2, 3]
lanes, places = sm120_probes.find_scale_sources("mxf4", "A")[:2]
assert lanes[:, 0].tolist() == [*range(0, 32, 4), *range(1, 32, 4)] and (places == [0, 1]).all()
assert sm120_probes.find_scale_sources("mxf4", "B")[0].tolist() == [[4 * g, 4 * g] for g in range(8)]

# after: viz.explore_scale_tiles(
assert _.error is None
offsets = formats.tiled_offsets(130, 5)
assert [offsets[1, 0], offsets[32, 0], offsets[0, 4], offsets[129, 4]] == [16, 4, 512, 1552]
assert formats.tile_scales(np.ones((130, 5), np.uint8)).size == 2048

# after: unpack_rows(
assert held[:4, 0].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]

# after: config = kernels.Sm120Config()
for pair in pairs:
    a, b = wb.quantize(x, pair[0]), wb.quantize(w, pair[1])
    operands = wb.to_device(a, b, arch=config.arch)
    exact = a.dequantize(np.float64) @ b.dequantize(np.float64).T
    assert abs(wb.to_host(kernels.linear(*operands, np.float32, config)) - exact).max() < 2e-6 * abs(exact).max()

# after: for first, second in pairs
for (first, second), form in zip(pairs, ["QMMA.SF"] * 2 + ["OMMA.SF"] * 2, strict=True):
    kernel = kernels.plan_linear(wb.quantize(x, first), wb.quantize(w, second), np.float32, config).kernel
    assert form in kernel.sass and kernel.resources.spill_store_bytes == 0

# after: viz.explore_sm120(
view, mxfp8 = _, config.design("mxfp8")
assert view.error is None and view.controls["tile"].value == (128, 128, 128)
assert 3 * mxfp8.stage_bytes == 99 * 1024 and mxfp8.stages == 2 and mxfp8.part == (32, 64)
assert config.design("mxfp6").stage_bytes == mxfp8.stage_bytes
assert view.set(stages=3) is None and "101,376" in view.error
assert view.set(stages=0, tile=(128, 128, 256)) is None and "at most 101,376" in view.error
assert view.set(formats=("nvfp4", "nvfp4"), ping_pong=True) is not None
assert kernels.Sm120Config((128, 128, 256), True).design("nvfp4").part == (64, 64)

# after: b_bytes = b_codes
assert len(heard) == 1 and "shift it left by 2" in str(heard[0].message)
assert c[0].tolist() == [code / 8 for code in range(8)]
narrow_tile(1, 32, (c, a_bytes.view(np.uint32), (b_codes << 2).view(np.uint32)))
assert (c == [0, 0.5, 1, 1.5, 2, 3, 4, 6]).all()
