# after: run = three_roles(
assert np.array_equal(c, exact)

# after: viz.pipeline(run)
states = kernels.hopper.history(run).moments
assert any([stage.state for stage in state.stages] == ["reading"] * 2 for state in states)
assert {state.actors for state in states if "releases" in state.sentence} == {("tensor core",)}
assert {state.doing["tensor core"] for state in states if state.doing.get("epilogue") == "store"} == {"other"}

# after: viz.pipeline(runs[0]
import itertools

held = [state.accumulators for state in kernels.hopper.history(runs[0]).moments]
assert next(first for first, second in held if second == "summing") in ("summing", "full")
first = [state for state, _ in itertools.groupby(first for first, _ in held)]
assert first == ["empty", "summing", "full", "reading"] * 2 + ["empty"]

# after: def pair(
assert _.error is None
assert layout.tcgen05_mma(128, 128, pair=True).tmem("D")(0, 64) == 64 << 16

# after: where = pair_product(
assert right.all()

# after: def scales(
assert _.error is None
in_tile = formats.tiled_offsets(128, 4)
in_cells = layout.tcgen05_mma(128, 256, "e2m1", scale_type="ue4m3").tmem("SFA").offsets()
assert np.array_equal(in_cells, (in_tile // 16 << 18 | in_tile % 16)[..., None] + (32 << 18) * np.arange(4))

# after: where = scaled_product(
assert np.array_equal(scaled, wanted)
scaled_product.edited("(instruction, 2 * i)", "(instruction, 0)")(1, 128, (scaled, codes, tiles, instruction))
assert (scaled != wanted).mean() > 0.5

# after: def block(
assert _.error is None
alone, paired = (kernels.Sm100Config(pair=pair).design() for pair in (False, True))
assert (alone.accumulators, alone.tmem_columns, alone.stages, paired.stages) == (2, 512, 4, 6)
assert 3 * paired.stage_bytes == 2 * alone.stage_bytes
wide, narrow = (kernels.Sm100Config(tile_n, pair=True).design("nvfp4") for tile_n in (256, 128))
assert (wide.accumulators, narrow.accumulators) == (1, 2)
assert wide.stage_parts["B's scales"] == kernels.Sm100Config().design("nvfp4").stage_parts["B's scales"]
