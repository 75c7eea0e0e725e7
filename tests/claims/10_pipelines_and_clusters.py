# after: so_far =
if speeds.recorded:
    assert speeds.speedup("wgmma and TMA", "cuBLAS") < 0.5
    assert speeds.speedup("wgmma and TMA", "mma.sync") < 1.05
assert (LADDER["mma.sync"].config.stages, LADDER["wgmma and TMA"].config.stages) == (3, 1)

# after: run = column_sums(
assert np.array_equal(sums, x.sum(axis=0))
for count in (1, 4):
    again = np.zeros_like(sums)
    column_sums.edited("STAGES = 3", f"STAGES = {count}")(1, threads, (again, x_map, steps))
    assert np.array_equal(again, sums)

# after: viz.pipeline(run)
assert _.error is None
history = hopper.history(run)
story = [(state.action, state.stage) for state in history.moments]
assert history.roles == ("producer", "consumer 0")
producing = [event for event in story if event[0] in ("load", "wait for empty")]
assert producing[:4] == [("load", 0), ("load", 1), ("load", 2), ("wait for empty", 0)]
assert story[: story.index(("emptied", 0))].count(("load", 0)) == 1
assert "parity 0" in history.moments[story.index(("wait for empty", 0))].sentence
assert "parity 1" in [state for state in history.moments if state.action == "read"][3].sentence

# after: two_tiles =
assert _.error is None
story = [(state.action, state.stage) for state in two_tiles.moments]
fifth = [state for state in two_tiles.moments if state.action == "multiply"][4]
assert story[1:5] == [("load", 0), ("load", 1), ("load", 2), ("wait for empty", 0)]
assert story.index(("multiply", 1)) < story.index(("emptied", 0))
assert fifth.stage == 1 and "parity 1" in fifth.sentence

# after: def order(
assert "1,104 KiB" in order(1).caption and "544 KiB" in order(16).caption

# after: pair = both_halves(
assert (tiles == np.arange(8)[:, None]).all() and 2 * pair.report.counts["global_read_bytes"] == tiles.nbytes

# after: viz.explore_cluster(
assert _.error is None
square = hopper.multicast(hopper.Cluster(2, 2, "row-major"))
assert square.masks[3] == (0b1100, 0b1010) and square.senders[3] == ([2, 3], [1, 3])
paired = LADDER["multicast"].config
assert (paired.cluster, paired.sent_bytes, paired.expected_bytes) == ((2, 1), 32 * 1024, 48 * 1024)

# after: stuck =
for old, new, said in (
    ("lap = turn / STAGES", "lap = 0", "parity"),
    ("[stage]), CONSUMER_WARPS", "[stage]), 1", "count equal to the number of arrivals"),
    ("__syncwarp();", "", "race at line"),
):
    assert said in repr(viz.diagnose(column_sums.edited(old, new), 1, threads, (sums, x_map, steps)))

# after: taught =
assert list(LADDER)[6:] == ["multicast", "TMA store", "deferred store", "ping-pong"]
if speeds.recorded:
    assert speeds.speedup("stages", "wgmma and TMA") > 1.7 and 0.95 < speeds.speedup("producer", "stages") < 1.05

# Every rung is right, on ragged sizes.
rng = np.random.default_rng(0)
a_host, b_host = (rng.integers(-2, 3, (height, 328)).astype(np.float16) for height in (200, 264))
a, b = wb.to_device(a_host, b_host.T, arch="sm_90a")
exact = a_host.astype(np.float32) @ b_host.T.astype(np.float32)
for rung in LADDER.values():
    assert np.array_equal(wb.to_host(kernels.gemm(a, b, config=rung.config)), exact), rung.name

# after: written =
assert abs(written["speedups"]["4096"]["multicast"] - 0.9) < 0.03
assert 1 < written["speedups"]["4096"]["persistent"] / written["speedups"]["4096"]["producer_consumers"] < 1.02
if speeds.recorded:
    assert abs(speeds.speedup("multicast", "cuBLAS") - 0.9) < 0.05

# after: spent =
share = spent["store"] / spent["total"]
if not stamps.can_stamp():
    assert share["persistent"] > 1 / 3 and share["TMA store"] < share["multicast"] / 2
    assert share["deferred store"] < share["TMA store"] / 2
    assert 1024 < (spent["total"] - spent["store"])["persistent"] / (4 * 16) < 1150
    assert histories["persistent"].cycles("producer")["wait for empty"] > spent["total"]["persistent"] / 2

# after: table.rename_axis
if speeds.recorded:
    assert (table.loc[["TMA store", "deferred store", "ping-pong"]] >= 0.97).all(axis=None)
    assert (table.loc["TMA store"] / table.loc["multicast"]).idxmax() == table.columns[-1]

# after: viz.explore_pipeline(
assert _.error is None

# after: viz.explore_budget(
usual = hopper.budget(LADDER["producer"].config)
assert usual.registers["sums"] == 65_536 // 2 and usual.blocks_per_sm == 1 and usual.shared["stages"] == 192 * 1024
assert kernels.plan_gemm(a, b, config=usual.config).kernel.resources.registers == 168
assert usual.config.role_registers == (24, 240)
assert hopper.budget(usual.config, (2048, 2304, 4096)).pieces == 132 + 12

# after: consumers = kernels.source_file
assert "%clock" not in kernels.plan_gemm(a, b, config=LADDER["persistent"].config).kernel.ptx

# after: def explain(
assert _.error is None

# after: exercises.check("ring",
# The lines that the lesson's end offers, on the solution.
import ml_dtypes

from workbench import profiling

solved = wb.Kernel(exercises.get("ring").solution, "ring", "sm_90a", include_dirs=[kernels.INCLUDE])
assert viz.pipeline(profiling.predict(launch, solved, *np.zeros((3, 4096, 4096), ml_dtypes.bfloat16))).error is None
