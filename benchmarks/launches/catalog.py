"""Every launch by name, and which of them are held out."""

from dataclasses import dataclass

from .development import (
    in_applied,
    in_cuda,
    in_irregular,
    in_library,
    in_networks,
    in_numerics,
    in_signals,
    in_triton,
    in_triton_layers,
    in_triton_plain,
    in_triton_products,
)
from .families import Launch, Parameters
from .held_out import (
    in_general,
    in_graphics,
    in_learning,
    in_physics,
    in_queries,
    in_tensor_cores,
    in_triton_dots,
    in_triton_kernels,
)

_DEVELOPMENT = (
    *(in_cuda, in_irregular, in_library, in_triton, in_applied, in_triton_layers),
    *(in_networks, in_signals, in_numerics, in_triton_plain, in_triton_products),
)
_HELD_OUT = (
    *(in_physics, in_graphics, in_queries, in_general),
    *(in_tensor_cores, in_learning, in_triton_dots, in_triton_kernels),
)
HELD_OUT = {name: family for module in _HELD_OUT for name, family in module.FAMILIES.items()}
"""The model was built without their times."""
FAMILIES = {name: family for module in _DEVELOPMENT for name, family in module.FAMILIES.items()} | HELD_OUT


def rebuild(family: str, problem: Parameters, config: Parameters) -> Launch:
    """The launch of a record's entry. It needs no GPU."""
    return FAMILIES[family].build(**problem, **config)


@dataclass(frozen=True)
class Case:
    family: str
    problem: Parameters
    config: Parameters

    def __str__(self) -> str:
        settings = (f"{name}={value}".replace(" ", "") for name, value in {**self.problem, **self.config}.items())
        return " ".join([self.family, *settings])

    def launch(self) -> Launch:
        return rebuild(self.family, self.problem, self.config)

    def facts(self) -> dict[str, object]:
        """The part of its entry that follows from the code alone."""
        launch = self.launch()
        work = {"flops": launch.flops, "unit": launch.unit, "bytes": launch.nbytes}
        return {**vars(self), "arrays": list(map(str, launch.arrays)), **work}


_CASES = (Case(name, *parameters) for name, family in FAMILIES.items() for parameters in family.cases())
CASES = {str(case): case for case in _CASES}
