# after: viz.explore_float(
assert _.error is None
e2m1 = formats.ELEMENTS["e2m1"]
assert e2m1.values[:8].tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6] and len(set(e2m1.values)) == 15
assert e2m1.bias == 1 and formats.ELEMENTS["e3m2"].bias == 3

# after: rounded =
assert rounded["e2m1"].tolist() == [0, 1, 2, 4, 6, 6]
assert rounded["e4m3"][-1] == 448 and np.isnan(rounded["e4m3, by a NumPy cast"][-1])

# after: packed codes:
assert q.scales.tolist() == [127] and q.data.tolist() == [0x71, 0x0A]
assert q.dequantize().tolist() == [0.5, 6, -1, 0]

# after: viz.explore_block(
assert _.error is None
assert wb.quantize([7, 0.5], "mxfp4").dequantize().tolist() == [6, 0.5]
assert wb.quantize([7, 0.5], "mxfp4", rule="rceil").dequantize().tolist() == [8, 0]

# after: "bits a value"
assert _["bits a value"].tolist() == [4.25, 4.5, 6.25, 6.25, 8.25, 8.25]

# after: run = round_trip(
assert 0.85 * lost["MXFP4"] < lost["this kernel"] < lost["MXFP4"]
assert np.array_equal(abs(x).view(np.uint32) >> 23, np.floor(np.log2(abs(x.astype(float)))) + 127)
for kernel, element, block in (
    (round_trip, "e2m1", 32),
    (
        round_trip.edited("e2m1;  // or e2m3, or e3m2\nconstexpr int BLOCK = 32", "e3m2;\nconstexpr int BLOCK = 8"),
        "e3m2",
        8,
    ),
):
    kernel(len(x), 256, (out, x))
    blocks, element = x.reshape(-1, block), formats.ELEMENTS[element]
    scale = abs(blocks).max(axis=1, keepdims=True) / np.float32(element.largest)
    assert np.array_equal(out.reshape(-1, block), np.float32(element.round(blocks / scale)) * scale)

# after: by_numpy =
assert differ == 0
assert by_kernel.scales[0, 0] == 0 and np.isnan(by_kernel.dequantize()[1, 32:64]).all()

# after: viz.explore_errors()
assert _.error is None
plain, spiky = (formats.with_outliers(32, 2048, size) for size in (1, 30))


def error(x, *settings, **more):
    return formats.loss(x, *settings, **more).error


assert 0.9 < error(plain, "mxfp4", 512) / error(plain, "mxfp4", 8) < 1.1
assert error(spiky, "mxfp4", 512) > 2 * error(spiky, "mxfp4", 8)
assert round(error(plain, "mxfp6") / error(plain, "mxfp6_e2m3")) == 2
assert error(spiky, "mxfp6", 512) < error(spiky, "mxfp6_e2m3", 512)
assert error(spiky, "mxfp8", rule="rceil") < 0.75 * error(spiky, "mxfp8")

# after: viz.explore_errors(mine)
assert _.error is None

# after: weights = wb.open_checkpoint(folder)
assert _ == {"experts.down_proj": ("Quantized", (4, 64, 256)), "norm.weight": ("ndarray", (256,))}

# after: expert =
assert errors["stored"] < 1e-5 and round(errors["trained"], 2) == 0.12

# after: def swapped
assert errors["both swapped"] == 0 and errors["one swapped"] > 1
