"""Checkpoints made by each writer's own code: here and now, or recorded by `checkpoint_recordings.py`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import workbench as wb
from tests.kernels.checkpoint_recordings import FOLDER, source

# The relative error of each element type on `source`, with a little room.
ERRORS = {"e2m1": 0.14, "e2m3": 0.04, "e3m2": 0.07, "e4m3": 0.04, "e5m2": 0.07}


def error(q):
    return np.linalg.norm(q.dequantize() - source(q.shape).numpy()) / np.linalg.norm(source(q.shape))


def saved(folder, tensors, config=None, metadata=None):
    save_file({name: part.detach().contiguous() for name, part in tensors.items()}, folder / "m.safetensors", metadata)
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return wb.open_checkpoint(folder)


@pytest.mark.parametrize(
    ("file", "layer", "format", "shape"),
    [
        ("comfy", "whole_tiles", "nvfp4", (128, 128)),
        ("comfy", "part_tiles", "nvfp4", (48, 96)),
        ("comfy", "mxfp8", "mxfp8", (128, 128)),
        ("comfy", "e4m3", "fp8", (16, 32)),
        ("comfy", "e5m2", "fp8_e5m2", (16, 32)),
        ("model_optimizer", "FP8_DEFAULT", "fp8", (16, 64)),
        ("model_optimizer", "FP8_PER_CHANNEL_PER_TOKEN", "fp8_block (1x128)", (16, 64)),
        ("model_optimizer", "FP8_2D_BLOCKWISE_WEIGHT_ONLY", "fp8_block (128x128)", (256, 256)),
        ("model_optimizer", "NVFP4_DEFAULT", "nvfp4", (16, 64)),
        ("model_optimizer", "W4A8_NVFP4_FP8", "nvfp4 (1x32)", (16, 64)),
        ("model_optimizer", "MXFP4_DEFAULT", "mxfp4", (16, 64)),
        ("model_optimizer", "MXFP8_DEFAULT", "mxfp8", (16, 64)),
        ("model_optimizer", "experts", "nvfp4", (2, 16, 64)),
    ],
)
def test_recorded_floats(file, layer, format, shape):
    q = wb.open_checkpoint(FOLDER / f"{file}.safetensors")[f"{layer}.weight"]
    assert (str(q.format), q.shape) == (format, shape)
    assert error(q) < ERRORS[q.format.element.name]


@pytest.mark.parametrize(
    ("file", "layers"),
    [
        ("comfy", ["int8"]),
        ("model_optimizer", ["INT8_WEIGHT_ONLY", "INT8_SMOOTHQUANT", "INT4_BLOCKWISE_WEIGHT_ONLY"]),
        ("bitsandbytes", ["nf4", "nf4_as_bf16", "int8"]),
    ],
)
def test_recorded_integers_are_refused(file, layers):
    for layer in layers:
        with pytest.raises(ValueError, match="is in no layout"):
            wb.open_checkpoint(FOLDER / f"{file}.safetensors")[f"{layer}.weight"]


def test_comfy_with_a_prefix_or_with_its_description_in_a_tensor(tmp_path):
    layer = {f"model.{name}": part for name, part in load_file(FOLDER / "comfy.safetensors").items() if "whole" in name}

    def opened(description, in_header):
        header = {"_quantization_metadata": json.dumps({"layers": {"whole_tiles": description}})}
        tensor = {"model.whole_tiles.comfy_quant": torch.tensor(list(json.dumps(description).encode())).byte()}
        return saved(tmp_path, layer, metadata=header) if in_header else saved(tmp_path, layer | tensor)

    for in_header in (True, False):
        (q,) = opened({"format": "nvfp4"}, in_header).values()
        assert error(q) < 0.1
        for odd in ({"format": "nvfp4", "convrot": True}, {"format": "nf4"}):
            with pytest.raises(ValueError, match="ComfyUI describes it as"):
                opened(odd, in_header)["model.whole_tiles.weight"]
    # Model-Optimizer's single files have the same entry, but the low nibble first, and scales that may be in tiles.
    header = {"quantization_config": "{}", "_quantization_metadata": "{}"}
    with pytest.raises(ValueError, match="may have tiled"):
        saved(tmp_path, layer, metadata=header)["model.whole_tiles.weight"]
    plain = saved(tmp_path, load_file(FOLDER / "model_optimizer.safetensors"), metadata=header)
    assert error(plain["NVFP4_DEFAULT.weight"]) < 0.1


def compressed(scheme, shape, **changes):
    """A layer's tensors as compressed-tensors stores them, its configuration, and its own reading of them."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    layer, scheme = torch.nn.Linear(*shape[::-1], bias=False), quantization.preset_name_to_scheme(scheme, ["Linear"])
    layer.weight.data = weight = source(shape)
    scheme.weights = args = scheme.weights.model_copy(update=changes)
    quantization.initialize_module_for_quantization(layer, scheme)
    if hasattr(layer, "weight_global_scale"):
        layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    grid = (*layer.weight_scale.shape, 1)[:2]
    block = args.block_structure or [side // count for side, count in zip(shape, grid, strict=True)]
    largest = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True).reshape(
        layer.weight_scale.shape
    )
    layer.weight_scale.data = calculate_qparams(-largest, largest, args, getattr(layer, "weight_global_scale", None))[0]
    compress_module(layer)
    tensors = {f"up.{name}": part.clone() for name, part in layer.state_dict().items()}
    decompress_module(layer)
    config = {"quant_method": "compressed-tensors", "config_groups": {"0": json.loads(scheme.model_dump_json())}}
    return tensors, config, layer.weight.detach().float().numpy()


@pytest.mark.parametrize(
    ("scheme", "shape", "changes", "format"),
    [
        ("NVFP4", (24, 96), {}, "nvfp4"),
        ("NVFP4A16", (128, 128), {}, "nvfp4"),
        ("MXFP4", (24, 96), {}, "mxfp4"),
        ("MXFP6A16", (24, 96), {}, "mxfp6_e2m3"),
        ("MXFP8", (24, 96), {}, "mxfp8"),
        ("FP8", (24, 96), {}, "fp8"),
        ("FP8_DYNAMIC", (24, 300), {}, "fp8_block (1x128)"),
        ("FP8_DYNAMIC", (24, 256), {"strategy": "group", "group_size": 64}, "fp8_block (1x64)"),
        ("FP8_BLOCK", (200, 256), {}, "fp8_block (128x128)"),
        ("FP8_BLOCK", (192, 192), {"block_structure": [96, 96]}, "fp8_block (1x96)"),
    ],
)
def test_compressed_tensors(tmp_path, scheme, shape, changes, format):
    tensors, config, expected = compressed(scheme, shape, **changes)
    checkpoint = saved(tmp_path, tensors, config)
    q = checkpoint["up.weight"]
    assert (str(q.format), q.shape) == (format, shape) and error(q) < ERRORS[q.format.element.name]
    np.testing.assert_allclose(q.dequantize(), expected, rtol=2**-7)  # It rounds to bf16.
    assert all(name == "up.weight" or name.startswith("up.input") for name in checkpoint)


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "W8A8", "W8A16", "W4AFP8"])
def test_compressed_tensors_integers_are_refused(tmp_path, scheme):
    with pytest.raises(ValueError, match=r"up\.weight is in no layout"):
        saved(tmp_path, compressed(scheme, (16, 128))[0])["up.weight"]


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
@pytest.mark.parametrize(("name", "shape"), [("up.weight", (256, 384)), ("experts.gate_up_proj", (3, 256, 128))])
@pytest.mark.parametrize("block", [[128, 128], [32, 64], None])
def test_transformers(tmp_path, name, shape, block, scale_fmt):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = SimpleNamespace(weight_block_size=block, scale_fmt=scale_fmt)
    tensors = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({name: source(shape)})
    ((found, q),) = saved(tmp_path, tensors, {"quant_method": "fp8", **vars(config)}).items()
    assert (found, q.shape) == (name, shape) and error(q) < ERRORS["e4m3"]
    assert q.format.standard == (block != [32, 64])


def torchao_tensor(kind, weight, option):
    from torchao import quantization
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

    if kind == "nvfp4":
        whole = nvfp4_tensor.per_tensor_amax_to_scale(weight.abs().max()) if option else None
        return nvfp4_tensor.NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=whole, is_swizzled_scales=option)
    if kind == "fp8":
        return quantization.Float8Tensor.from_hp(
            weight, granularity=quantization.PerRow() if option else quantization.PerTensor()
        )
    return mx_tensor.MXTensor.to_mx(weight, getattr(torch, kind, kind), 32, is_swizzled_scales=option)


@pytest.mark.parametrize("option", [False, True])
@pytest.mark.parametrize("kind", ["nvfp4", "fp8", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn_x2", "fp6_e3m2"])
def test_torchao(tmp_path, kind, option):
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    weight = torchao_tensor(kind, source((128, 128)), option)
    tensors, metadata = flatten_tensor_state_dict({"up.weight": weight})
    ((name, q),) = saved(tmp_path, tensors, metadata=metadata).items()
    assert name == "up.weight"
    np.testing.assert_allclose(q.dequantize(), weight.dequantize(torch.float32), rtol=1e-6)
    with pytest.raises(ValueError, match="header does not describe it"):
        saved(tmp_path, tensors)["up.weight"]
