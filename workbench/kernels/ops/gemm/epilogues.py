"""What the GEMM does to a sum before it stores it."""

import numbers
from dataclasses import dataclass

from workbench.kernels.build import C_TYPES, Constants
from workbench.runtime import ArrayInfo

ACTIVATIONS = {"relu": 1, "gelu": 24, "silu": 10}
"""Each with about how many instructions it takes."""
SIGNATURE = "__device__ float epilogue(float x, float c, int row, int column)"


@dataclass(frozen=True)
class Epilogue:
    """`function(alpha * x + beta * c + bias) * scale`, where `function` is CUDA source that defines `epilogue`."""

    function: str
    alpha: float = 1.0
    beta: float = 0.0
    scale: float = 1.0
    reads_c: bool = False
    instructions: int = 0
    """About how many it takes for each element, for the cost model."""
    custom: bool = False
    """Whether `function` is the caller's own, and so may read its row and column."""

    @staticmethod
    def of(
        activation: str | None = None,
        source: str | None = None,
        alpha: float = 1.0,
        beta: float | None = None,
        scale: float | None = None,
        has_c: bool = False,
    ) -> "Epilogue":
        """From the arguments of `kernels.gemm`, which it checks."""
        if activation is not None and activation not in tuple(ACTIVATIONS):
            raise ValueError(
                f"`activation` is None, 'relu', 'gelu' or 'silu', not {activation!r}. For any other, pass `epilogue=`."
            )
        if source is not None and (not isinstance(source, str) or "epilogue" not in source):
            raise ValueError(f"`epilogue` is CUDA source that defines `{SIGNATURE}`.")
        if source is not None and activation is not None:
            raise ValueError(f"Give `activation` or `epilogue`, not both: your epilogue can call {activation}(x).")
        for name, value in (("alpha", alpha), ("beta", beta), ("out_scale", scale)):
            if not isinstance(value, numbers.Real) and (value is not None or name == "alpha"):
                raise TypeError(
                    f"`{name}` is a number, not {type(value).__name__}. For an array of one, use `float()`."
                )
        if beta and not has_c:
            raise ValueError(f"`beta` is {beta}, but there is no `c` for it to multiply.")
        if beta is None:
            beta = float(has_c and source is None)
        function = source or f"{SIGNATURE} {{ return {activation or ''}(x); }}\n"
        # As in BLAS, a `c` whose beta is 0 is not read, so its NaNs do not spread.
        reads_c = has_c and bool(beta or source)
        scale = 1.0 if scale is None else float(scale)
        instructions = (
            (8 if source else ACTIVATIONS.get(activation or "", 0)) + 8 * reads_c + (alpha != 1) + (scale != 1)
        )
        return Epilogue(function, float(alpha), float(beta), scale, reads_c, instructions, source is not None)

    def constants(self, out: ArrayInfo, c: ArrayInfo | None, bias: ArrayInfo | None) -> Constants:
        """The flags that `epilogue.cuh` reads."""
        return {
            "Out": C_TYPES[out.dtype.name],
            "Addend": C_TYPES[c.dtype.name] if c else "float",
            "Bias": C_TYPES[bias.dtype.name] if bias else "float",
            "HAS_ALPHA": self.alpha != 1,
            "HAS_C": c is not None,
            "HAS_BETA": self.beta != 0,
            "HAS_BIAS": bias is not None,
            "HAS_SCALE": self.scale != 1,
        }
