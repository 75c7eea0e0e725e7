"""Writes tests/data/checkpoints with the code of writers that are too heavy to install for every test run.

    pip install comfy-kitchen nvidia-modelopt bitsandbytes
    python -m tests.kernels.checkpoint_recordings

Each layer holds `source(shape)`, and each header names its writer's version.
"""

import copy
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[1] / "data" / "checkpoints"


def source(shape):
    """Normal values whose size varies by row and by column, so that a scale in the wrong place shows."""
    rng = np.random.RandomState(0)  # a stream that NumPy promises to keep
    sizes = 2 ** rng.uniform(-2, 2, (*shape[:-1], 1)) * 2 ** rng.uniform(-1, 1, shape[-1])
    return torch.from_numpy((0.02 * rng.standard_normal(shape) * sizes).astype(np.float32))


def save(name, package, layers, metadata=None):
    tensors = {f"{layer}.{key}": part.detach().contiguous() for layer in layers for key, part in layers[layer].items()}
    save_file(tensors, FOLDER / f"{name}.safetensors", {"writer": f"{package} {version(package)}", **(metadata or {})})


def comfy():
    from comfy_kitchen import tensor

    cases = {
        "whole_tiles": ("nvfp4", tensor.TensorCoreNVFP4Layout, (128, 128), {}),
        "part_tiles": ("nvfp4", tensor.TensorCoreNVFP4Layout, (48, 96), {}),
        "mxfp8": ("mxfp8", tensor.TensorCoreMXFP8Layout, (128, 128), {}),
        "e4m3": ("float8_e4m3fn", tensor.TensorCoreFP8Layout, (16, 32), {}),
        "e5m2": ("float8_e5m2", tensor.TensorCoreFP8Layout, (16, 32), {"dtype": torch.float8_e5m2}),
        "int8": ("int8_tensorwise", tensor.TensorWiseINT8Layout, (16, 32), {}),
    }
    layers = {}
    for name, (_, layout, shape, options) in cases.items():
        parts = layout.state_dict_tensors(*layout.quantize(source(shape), **options))
        layers[name] = {f"weight{end}": part for end, part in parts.items()}
    described = {"format_version": "1.0", "layers": {name: {"format": case[0]} for name, case in cases.items()}}
    save("comfy", "comfy-kitchen", layers, {"_quantization_metadata": json.dumps(described)})


def model_optimizer():
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export.unified_export_hf import _export_quantized_weight

    def exported(config, shape, experts=False):
        model = torch.nn.Sequential(torch.nn.Linear(*shape[:-3:-1], bias=False))
        weight, layer = source(shape), model[0]
        layer.weight.data = weight.flatten(end_dim=-2)
        mtq.quantize(model, copy.deepcopy(getattr(mtq, f"{config}_CFG")), lambda model: model(weight))
        if experts:  # It knows by the name of the class that a stack is (experts, K, N).
            layer.__class__ = type("Llama4TextExperts", (type(layer),), {})
            layer.weight.data = weight.transpose(1, 2).contiguous()
        _export_quantized_weight(layer, torch.float32)
        parts = {key: part for key, part in layer.state_dict().items() if "quantizer" not in key}
        if (factors := layer.input_quantizer.pre_quant_scale) is not None:
            parts["pre_quant_scale"] = factors
        return parts

    shapes = {"FP8_2D_BLOCKWISE_WEIGHT_ONLY": (256, 256), "INT4_BLOCKWISE_WEIGHT_ONLY": (16, 128)}
    configs = "FP8_DEFAULT FP8_PER_CHANNEL_PER_TOKEN NVFP4_DEFAULT W4A8_NVFP4_FP8 MXFP4_DEFAULT MXFP8_DEFAULT"
    shapes |= dict.fromkeys([*configs.split(), "INT8_WEIGHT_ONLY", "INT8_SMOOTHQUANT"], (16, 64))
    layers = {config: exported(config, shape) for config, shape in shapes.items()}
    layers["experts"] = exported("NVFP4_DEFAULT", (2, 16, 64), experts=True)
    save("model_optimizer", "nvidia-modelopt", layers)


def bitsandbytes():
    from bitsandbytes import functional, nn

    layers = {}
    for name, storage in {"nf4": torch.uint8, "nf4_as_bf16": torch.bfloat16}.items():
        data, state = functional.quantize_4bit(source((16, 64)), quant_type="nf4", quant_storage=storage)
        layers[name] = {"weight": data} | {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    layer = nn.Linear8bitLt(64, 16, bias=False, has_fp16_weights=False)
    layer.weight.data = source((16, 64))
    layers["int8"] = layer.to("cpu").state_dict()
    save("bitsandbytes", "bitsandbytes", layers)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    comfy()
    model_optimizer()
    bitsandbytes()
