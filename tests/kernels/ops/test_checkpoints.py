"""Files in the published layouts, written by the safetensors library, against each publisher's formula."""

import json
import random

import numpy as np
import pytest

import workbench as wb
from workbench import kernels

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def nibbles(data):
    return torch.stack([E2M1[data.long() & 15], E2M1[data.long() >> 4]], -1).flatten(-2)


def nvfp4_layer():
    return {
        "up.weight": random_bytes(24, 64),
        "up.weight_scale": random_bytes(24, 8, high=127).view(torch.float8_e4m3fn),
        "up.weight_scale_2": torch.tensor(0.002),
        "up.input_scale": torch.tensor(0.01),
        "norm.weight": torch.ones(128, dtype=torch.bfloat16),
    }


@pytest.mark.parametrize(
    ("name", "joint"), [("block.0.mlp.mlp1_weight", "."), ("model.layers.0.mlp.experts.down_proj", "_")]
)
def test_gpt_oss(tmp_path, name, joint):
    blocks, scales = random_bytes(3, 10, 5, 16), random_bytes(3, 10, 5, low=118, high=130)
    save_file(
        {f"{name}{joint}blocks": blocks, f"{name}{joint}scales": scales}, tmp_path / "m.safetensors", {"format": "pt"}
    )
    ((found, q),) = wb.open_checkpoint(str(tmp_path / "m.safetensors")).items()
    assert (found, q.format.name, q.shape) == (name, "mxfp4", (3, 10, 160))
    expected = torch.ldexp(nibbles(blocks), scales[..., None].int() - 127).flatten(-2).numpy()
    np.testing.assert_array_equal(q.dequantize(), expected)
    x = wb.quantize(np.eye(160)[:4], "mxfp8")
    np.testing.assert_array_equal(kernels.linear(x, q[2], np.float32), expected[2].T[:4])


def test_model_optimizer_in_shards(tmp_path):
    layer = nvfp4_layer()
    homes = {name: f"model-{int('scale' in name)}.safetensors" for name in layer}
    for file in set(homes.values()):
        save_file({name: layer[name] for name in layer if homes[name] == file}, tmp_path / file)
    expected = nibbles(layer["up.weight"]) * layer["up.weight_scale"].float().repeat_interleave(16, 1) * 0.002
    assert len(wb.open_checkpoint(tmp_path)) == 3

    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}), "utf-8-sig")
    for path in ("model-0.safetensors", "model.safetensors.index.json", ""):
        checkpoint = wb.open_checkpoint(tmp_path / path)
        np.testing.assert_array_equal(checkpoint["up.weight"].dequantize(), expected.numpy())
    assert sorted(checkpoint) == ["norm.weight", "up.input_scale", "up.weight"]
    assert checkpoint["norm.weight"].dtype.name == "bfloat16" and checkpoint["up.weight"].to_torch()[2] == 0.002
    assert wb.quantize([1], "nvfp4", tensor_scale=checkpoint["up.input_scale"]).tensor_scale == np.float32(0.01)
    with pytest.raises(KeyError, match=r"It has up\.weight"):
        checkpoint["up.weight_scale"]

    save_file({"up.weight_scale": layer["up.weight_scale"]}, tmp_path / "newer")
    (tmp_path / "newer").replace(tmp_path / "model-1.safetensors")
    with pytest.raises(ValueError, match=r"puts 'up\.weight_scale_2' in .*model-1.* lacks it"):
        wb.open_checkpoint(tmp_path).get("up.weight")

    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model-1"):
        wb.open_checkpoint(tmp_path)["up.weight"]


def test_fp8_weights(tmp_path):
    weight, scales = torch.randn(130, 256).to(torch.float8_e4m3fn), torch.rand(2, 2)
    tensors = {
        "a.weight": weight,
        "a.weight_scale": torch.tensor(0.5),
        "b.weight": weight.clone(),
        "b.weight_scale_inv": scales,
    }
    save_file(tensors, tmp_path / "m.safetensors")
    checkpoint = wb.open_checkpoint(tmp_path)
    np.testing.assert_array_equal(checkpoint["a.weight"].dequantize(), weight.float().numpy() / 2)
    expected = weight.float() * torch.kron(scales, torch.ones(128, 128))[:130]
    np.testing.assert_array_equal(checkpoint["b.weight"].dequantize(), expected.numpy())


def test_files_that_are_not_what_they_seem(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file"):
        wb.open_checkpoint(tmp_path)
    path, layer = tmp_path / "m.safetensors", nvfp4_layer()
    save_file(layer, path)
    for content in (path.read_bytes()[:-5], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="no whole safetensors file"):
            wb.open_checkpoint(path)
    del layer["up.weight_scale_2"]
    save_file(layer, path)
    with pytest.raises(ValueError, match=r"up\.weight is in no layout .* needs `tensor_scale`"):
        wb.open_checkpoint(path)["up.weight"]
    save_file(layer, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="both have"):
        wb.open_checkpoint(tmp_path)


def test_a_tensor_of_an_unknown_type_leaves_the_others_readable(tmp_path):
    save_file({**nvfp4_layer(), "odd": torch.ones(4, dtype=torch.complex64)}, tmp_path / "m.safetensors")
    weights = wb.open_checkpoint(tmp_path)
    assert weights["up.weight"].shape == (24, 128)
    with pytest.raises(ValueError, match=r"odd in .* has the type C64"):
        weights["odd"]


def test_any_types_and_shapes_give_a_weight_or_a_value_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    types = [torch.uint8, torch.uint8, torch.float8_e4m3fn, torch.float32, torch.bfloat16, torch.bool, torch.int64]
    shapes = [(), (), (1,), (0,), (1, 1), (2, 1), (2, 8), (0, 8), (2, 0), (2, 1, 16), (2, 2, 8)]
    layouts = [
        "w.blocks w.scales",
        "weight weight_scale",
        "weight weight_scale weight_scale_2",
        "weight weight_scale_inv",
    ]
    for case in range(600):
        names = rng.choice(layouts).split()
        path = tmp_path / f"{case}.safetensors"
        save_file({name: torch.ones(rng.choice(shapes)).to(rng.choice(types)) for name in names}, path)
        try:
            (weight,) = wb.open_checkpoint(path).values()
        except ValueError as error:
            assert "is in no layout" in str(error)
        else:
            assert weight.dequantize().shape == weight.shape
            outcomes.add(weight.format.name)
    assert len(outcomes) > 1


def opened(folder, tensors, config=None, file="m.safetensors"):
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / file)
    if config:
        (folder / "config.json").write_text(json.dumps({"text_config": {"quantization_config": config}}))
    return wb.open_checkpoint(folder)


def fp8(*shape, size=100):
    values = size * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return values.clamp(-448, 448).to(torch.float8_e4m3fn)


@pytest.mark.parametrize("e8m0", [False, True])
@pytest.mark.parametrize(
    ("name", "scale_name"),
    [
        ("x.weight", "x.scale"),
        ("x.weight", "x.scale_weight"),
        ("x.weight", "x.qscale_weight"),
        ("x.gate_up_proj", "x.gate_up_proj_scale_inv"),
        ("x.down_proj", "x.down_proj_weight_scale"),
        ("x.in_proj_weight", "x.in_proj_weight_scale"),
    ],
)
def test_each_name_of_an_fp8_scale(tmp_path, name, scale_name, e8m0):
    weight, scales = fp8(130, 256), 2 ** -torch.tensor([[9.0, 10], [11, 12]])
    others = {key: torch.ones(1) for key in ("x.bias", "x.scale_input", "x.k_scale", "x.down_proj_input_scale")}
    stored = scales.to(torch.float8_e8m0fnu) if e8m0 else scales
    checkpoint = opened(tmp_path, {name: weight, scale_name: stored, **others})
    assert set(checkpoint) == {name, *others}
    expected = (weight.float() * torch.kron(scales, torch.ones(128, 128))[:130]).numpy()
    np.testing.assert_array_equal(checkpoint[name].dequantize(), expected)
    assert checkpoint.stored(scale_name).shape == (2, 2)


def test_scales_of_rows_are_multiplied(tmp_path):
    weight, scales = fp8(16, 256), torch.rand(16, 1)
    q = opened(tmp_path, {"x.weight": weight, "x.weight_scale": scales})["x.weight"]
    y = kernels.linear(wb.quantize(np.eye(256)[125:133], "e4m3"), q, np.float32)
    np.testing.assert_array_equal(y, (weight.float() * scales).T[125:133])


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ((3,), (3, 1, 1)),
        ((3, 1), (3, 1, 1)),
        ((3, 4), (3, 4, 1)),
        ((3, 4, 1), (3, 4, 1)),
        ((3, 8), (3, 1, 8)),
        ((3, 1, 8), (3, 1, 8)),
        ((3, 8, 1), (3, 1, 8)),  # FBGEMM's down_proj
    ],
)
def test_fp8_experts(tmp_path, stored, meant):
    weight, scales = fp8(3, 4, 8), torch.rand(stored)
    q = opened(tmp_path, {"e.down_proj": weight, "e.down_proj_scale": scales})["e.down_proj"]
    np.testing.assert_array_equal(q.dequantize(), weight.float() * scales.reshape(meant))


def test_deepseeks_fp4_experts(tmp_path):
    data, scales = random_bytes(8, 32), random_bytes(8, 2, low=120, high=130)
    q = opened(tmp_path, {"w1.weight": data.view(torch.int8), "w1.scale": scales.view(torch.float8_e8m0fnu)})
    expected = torch.ldexp(nibbles(data), scales.int().repeat_interleave(32, 1) - 127)
    np.testing.assert_array_equal(q["w1.weight"].dequantize(), expected)


def test_nvfp4_experts_with_a_tensor_scale_each(tmp_path):
    data, scales, whole = random_bytes(3, 8, 16), fp8(3, 8, 2).float().abs(), torch.tensor([1.0, 2, 4])
    parts = {"": data, "_weight_scale": scales.to(torch.float8_e4m3fn), "_weight_scale_2": whole}
    q = opened(tmp_path, {f"e.up_proj{end}": part for end, part in parts.items()})["e.up_proj"]
    expected = nibbles(data) * scales.repeat_interleave(16, 2) * whole[:, None, None]
    for index in (slice(None), 2, slice(1, 2), (1, 3), (slice(1, 3), slice(2))):
        np.testing.assert_array_equal(q[index].dequantize(), expected[index])
    with pytest.raises(IndexError, match="pick one matrix"):
        q[:, 0]
    kernels.linear(wb.Quantized("nvfp4", q.data, q.scales, 1.0), q[0])  # Its plan must not serve the stack.
    with pytest.raises(ValueError, match="its own `tensor_scale`"):
        kernels.linear(q, q[0])


SMALL, ONE, WORDS = fp8(256, 512, size=1), torch.tensor(0.5), torch.ones(8, 8, dtype=torch.int32)
SCALED = {"weight": SMALL, "weight_scale": ONE}
PACKED = {"weight": random_bytes(4, 16), "weight_scale_2": ONE}


@pytest.mark.parametrize(
    ("layer", "config", "message"),
    [
        ({"weight": fp8(8, 8)}, None, "no scale of a known name"),
        ({"weight": SMALL}, {"quant_method": "fp8"}, "no scale of a known name"),
        ({"weight": SMALL, "input_scale": ONE}, None, "no scale of a known name"),
        ({"weight": random_bytes(8, 8)}, None, "no scale of a known name"),
        ({"weight": SMALL, "alpha": ONE}, None, "What x.alpha would do"),
        ({**SCALED, "weight_g_idx": WORDS}, None, "What x.weight_g_idx would do"),
        ({**SCALED, "scale": ONE}, None, "What x.scale and x.weight_scale would do"),
        ({**SCALED, "input_rotation": ONE}, None, "What x.input_rotation would do"),
        ({**SCALED, "weight_zero_point": ONE}, None, "zero points"),
        ({**SCALED, "pre_quant_scale": ONE}, None, "smoothed=True"),
        ({**SCALED, "weight": SMALL.bfloat16()}, None, "not FP4, FP6 or FP8"),
        (SCALED, {"quant_method": "newer"}, "'newer'"),
        (SCALED, {"transform_config": {"apply": [{"location": "input"}]}}, "rotates"),
        ({**SCALED, "weight_scale": torch.ones(4, 2)}, None, "do not fit any usual block"),
        ({**SCALED, "weight_scale": torch.ones(2, 4)}, {"weight_block_size": [64, 64]}, "configuration's blocks"),
        ({**SCALED, "weight_scale": torch.ones(512)}, None, "not one for each row"),
        ({"weight": fp8(2, 8, 8), "weight_scale": torch.ones(2, 8)}, None, "square"),
        ({**PACKED, "weight_scale": -torch.ones(4, 2)}, None, "Are these integers"),
        ({**PACKED, "weight_scale": (-torch.ones(4, 2)).to(SMALL.dtype)}, None, "negative"),
        ({"weight": random_bytes(4, 24), "weight_scale": random_bytes(4, 1)}, None, "shape"),  # Quark's FP6
        ({"qweight": WORDS, "qzeros": WORDS, "scales": ONE, "g_idx": WORDS}, None, "x.qzeros"),  # GPTQ and AWQ
        ({"weight": WORDS, "scales": ONE, "biases": ONE}, None, "x.biases"),  # MLX
        ({"W_q": random_bytes(4, 4), "scale": ONE, "zero": ONE}, None, "x.zero"),  # HQQ
        ({"weight._data": SMALL, "weight._scale": ONE}, None, "no scale of a known name"),  # Quanto
    ],
)
def test_what_is_in_doubt_is_refused_and_the_rest_stays_readable(tmp_path, layer, config, message):
    plain = {
        "norm.weight": torch.ones(4),
        "norm.scale": torch.ones(4),
        "position_ids": torch.arange(4)[None],
        "attn.bias": torch.ones(4, 4, dtype=torch.uint8),
    }
    checkpoint = opened(tmp_path, {f"x.{name}": part for name, part in layer.items()} | plain, config)
    with pytest.raises(ValueError, match=message):
        checkpoint[f"x.{next(iter(layer))}"]
    for name, tensor in plain.items():
        np.testing.assert_array_equal(checkpoint[name], tensor)


def test_an_unknown_neighbour_is_itself_readable(tmp_path):
    checkpoint = opened(tmp_path, {**SCALED, "alpha": ONE})
    assert list(checkpoint) == ["weight", "alpha"] and checkpoint["alpha"] == 0.5


def test_a_smoothed_layer_for_one_who_asks(tmp_path):
    opened(tmp_path, {**SCALED, "pre_quant_scale": torch.ones(512), "weight_zero_point": torch.zeros(1)})
    checkpoint = wb.open_checkpoint(tmp_path, smoothed=True)
    np.testing.assert_array_equal(checkpoint["weight"].dequantize(), SMALL.float() / 2)
    assert checkpoint["pre_quant_scale"].shape == (512,)


def test_a_model_that_was_simply_cast_to_fp8(tmp_path):
    tensors = {"x.weight": SMALL, "x.bias": SMALL[0], "query_norm.scale": SMALL[1]}
    for name, array in opened(tmp_path, tensors).items():
        np.testing.assert_array_equal(array.astype(np.float32), tensors.pop(name).float())
    assert not tensors


def test_a_scale_in_another_shard_without_an_index(tmp_path):
    first, second = (tmp_path / f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
    opened(tmp_path, {"x.weight": SMALL, "norm.weight": torch.ones(2)}, file=first.name)
    for path in (tmp_path, first):
        with pytest.raises(ValueError, match="A shard is missing"):
            wb.open_checkpoint(path)["x.weight"]
    opened(tmp_path, {"x.weight_scale_inv": torch.full((2, 4), 0.5), "y.weight": torch.ones(2)}, file=second.name)
    assert list(wb.open_checkpoint(first)) == ["norm.weight", "x.weight"]
    np.testing.assert_array_equal(wb.open_checkpoint(first)["x.weight"].dequantize(), SMALL.float() / 2)

    # An index that leaves the scale out does not hide it.
    index = {"weight_map": {"x.weight": first.name, "y.weight": second.name}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert wb.open_checkpoint(tmp_path)["x.weight"].format.name == "fp8_block"
    second.write_bytes(second.read_bytes()[:-1])
    assert wb.open_checkpoint(tmp_path)["norm.weight"].shape == (2,)
    with pytest.raises(ValueError, match="A shard is missing"):
        wb.open_checkpoint(tmp_path)["x.weight"]


def test_no_mix_of_companions_gives_bare_codes(tmp_path):
    rng, outcomes = random.Random(0), set()
    ends = "weight_scale weight_scale_2 weight_scale_inv weight_global_scale weight_zero_point scale comfy_quant odd"
    types = [torch.uint8, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.float32]
    shapes = [(), (1,), (2,), (0,), (2, 1), (2, 2), (2, 16), (2, 32), (1, 1, 1, 1), (2, 2, 1), (2, 2, 16)]
    for case in range(600):
        names = [rng.choice(["weight", "weight_packed"]), *rng.sample(ends.split(), rng.randint(1, 2))]
        tensors = {
            name: torch.ones(rng.choice(shapes)).to(rng.choice(types[: 6 - (not i)])) for i, name in enumerate(names)
        }
        save_file(tensors, tmp_path / f"{case}.safetensors")
        checkpoint = wb.open_checkpoint(tmp_path / f"{case}.safetensors")
        try:
            weight = checkpoint["weight"]
        except ValueError as error:
            assert "is in no layout" in str(error)
        else:
            assert weight.dequantize().shape == weight.shape
            outcomes.add(weight.format.name)
    assert len(outcomes) > 2
