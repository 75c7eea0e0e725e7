"""Arguments in the types that an operator's schema allows, and back. `torch.compile` traces the way there."""

import ast
import functools
import operator
from collections.abc import Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

from workbench import formats
from workbench.formats import Format
from workbench.kernels.common.configs import Config
from workbench.runtime.arrays import as_dtype, torch_dtype

Kind = TypeVar("Kind", bound=Config)
Value = TypeVar("Value")


@torch.compiler.assume_constant_result
def torch_type(dtype: object) -> torch.dtype:
    return torch_dtype(as_dtype(dtype))


def config_text(config: Config | None) -> str | None:
    """The class's name and the fields, as a Python literal. An exported program can be loaded in another process."""
    if config is None:
        return None
    if not isinstance(config, Config):
        raise TypeError(f"`config` is a configuration such as kernels.GemmConfig, not {type(config).__name__}.")
    names: Sequence[str] = config.__match_args__
    return repr((type(config).__name__, [fixed(getattr(config, name)) for name in names]))


def config_from(text: str | None, expected: type[Kind]) -> Kind | None:
    """The call that gets it refuses one of another class."""
    return None if text is None else cast(Kind, _config_from(text))


@functools.cache
def _config_from(text: str) -> Config:
    name, fields = ast.literal_eval(text)
    classes: list[type[Config]] = [Config]
    for found in classes:
        classes += found.__subclasses__()
    return next(found for found in classes if found.__name__ == name)(*fields)


def fixed(value: Value) -> Value:
    """`torch.compile` makes a symbol of an integer that it has seen change. This asks for the number, and a guard."""
    if isinstance(value, tuple | list):
        return cast(Value, tuple(fixed(item) for item in value))
    return cast(Value, operator.index(value)) if isinstance(value, int) and not isinstance(value, bool) else value


def format_text(format: Format) -> str:
    return repr((format.name, fixed(format.block) if format.scale else None))


@torch.compiler.assume_constant_result
def named_format_text(name: str, block: int | tuple[int, int] | None) -> str:
    return format_text(formats.as_format(name, block))


@torch.compiler.assume_constant_result
def format_from(text: str) -> Format:
    return formats.as_format(*ast.literal_eval(text))


def quantized_arrays(format: Format, present: Sequence[Tensor]) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """`data`, `scales` and `tensor_scale`, from a list without those that the format lacks."""
    return present[0], present[1] if format.scale else None, present[-1] if format.tensor_scaled else None
