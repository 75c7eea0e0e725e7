# after: careful(1, 64
assert out[0] == 42

# after: def machine_code(
assert _.error is None
for scope in ordering.SCOPES:
    for ordered in (False, True):
        listing = ordering.message_listing(scope, ordered)
        said = [line.split("  ")[1] if line.startswith(" ") else line for line in listing.splitlines() if line]
        writer = ["load ready", "store value", *["fence"] * ordered, "store flag"]
        invalidate = ["invalidate L1"] * (ordered and scope != "cta")
        reader = ["load value", "store ready", "load flag", "load flag", *invalidate, "load value", "store result"]
        assert said == ["The writer", *writer, "The reader", *reader], listing
assert ordering.message_kernel("cluster", True).sass == ordering.message_kernel("gpu", True).sass

# after: ordering.stale_reads(
assert stale["gpu"] == stale["sys"] == 0 < min(stale["relaxed"], stale["cta"])

# after: large, small =
assert (large + small) - large == 0 and (large - large) + small == 1

# after: def sum_over(
before, after = _.result.panels
assert (after["value"] == before["value"].sum(axis=0)).all()

# after: def kept(
assert kept("weak") == (1, 1) and kept("mmio.relaxed.sys") == (2, 2)
bell, status, seen = wb.to_device(*np.array([[0], [21], [0]], np.uint32))
ordering.doorbell_kernel()(1, 1, (bell, status, seen))
assert (wb.to_host(bell), wb.to_host(seen)) == (2, 42)
