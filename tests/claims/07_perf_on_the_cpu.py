# after: def order(
assert _.error is None
for side in (2, 4, 5, 8, 16):
    steps = order(side).panels[0].fields["step"].values
    visited = exercises.get("visit in tiles").solution(16, side)
    assert [steps[col, row] for row, col in visited] == list(range(256))
    assert f" {side} steps apart" in order(side).caption

# after: viz.counts(
assert all(counts.total("task-clock") > 0 for counts in results.values())

# after: own = samples.functions()
assert own["transpose_plain"] + own["transpose_tiled"] > 0.5

# after: viz.heatmap(
assert set(sweep.table["status"]) == {"done"}

# after: def sets(
assert _.error is None
assert sets(2048).caption.endswith(": 1.") and sets(2064).caption.endswith(": 16.")
