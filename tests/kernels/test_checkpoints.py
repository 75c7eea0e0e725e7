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
