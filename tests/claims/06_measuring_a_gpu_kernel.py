# after: AXPY = """
assert np.array_equal(y, right_y) and np.allclose(small_c, right_c, atol=1e-2)

# after: short = {
if honest.recorded:
    gaps, replayed = (timings["axpy"].seconds for timings in short.values())
    assert 1.8 < gaps / replayed < 2.2

# after: viz.roofline(
places = roof.place(several)
assert list(places["limit"]) == ["memory", "memory", "arithmetic", "arithmetic"]
assert np.isclose(places["intensity"]["axpy"], 1 / 6)
assert hasty["our GEMM"].tflops > 2 * several["cuBLAS, 4096 cubed"].tflops
if several.recorded:
    assert np.allclose(places["share"], [1, 1, 0.5, 1], atol=0.07)
    assert (
        cached["the same arrays"]["axpy"].seconds < roof.floor(0, 12 << 21) < cached["rotated past L2"]["axpy"].seconds
    )

# after: def at_the_roof(
assert _.error is None
assert "by: memory" in repr(at_the_roof(1)) and "by: arithmetic" in repr(at_the_roof(8192))

# after: viz.heatmap(
assert set(sweep.table["status"]) == {"done", "skipped"}
if honest.recorded:
    (reason,) = sweep.table.query("status == 'skipped'")["reason"]
    assert "shared memory" in reason
    speeds = sweep.table.pivot(index="tile", columns="stages", values="tflops").dropna()
    assert (speeds[5] < speeds[2]).all()

# after: trace.kernels.assign(
assert trace.kernels["ranges"][0][:2] == ("layer", "multiply")
assert [ranges[1] for ranges in trace.kernels["ranges"]] == ["multiply", "update", "update"]

# after: profiling.compare(
fast, slow = swizzled.figures(), unswizzled.figures()
assert fast["conflict_ratio"] < 1.02
if honest.recorded:
    assert max(fast[unit] for unit in ("tensor", "compute", "l1", "l2", "dram")) < 70
    assert (slow["conflict_ratio"], round(slow["l1"]), round(slow["tensor"])) == (4.5, 95, 17)
    assert slow["l2"] < fast["l2"] and slow["dram"] < fast["dram"]
    assert round(slow["occupancy"]) == round(fast["occupancy"]) == 12
    rise = unswizzled.stalls() - swizzled.stalls()
    assert np.isclose(rise["long_scoreboard"], rise["short_scoreboard"], rtol=0.05)

# after: simulated = (
assert np.isclose(simulated, measured, rtol=0.02)

# after: def predicted(
assert _.error is None
conflicted, tiny = predicted(), predicted(256, 128)
assert conflicted.limit == "shared memory" and tiny.limit == "latency" and tiny.tflops < conflicted.tflops
