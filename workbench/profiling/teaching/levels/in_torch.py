"""The two operations in torch. `torch.compile` takes these same functions."""

import torch


# region: fused
def fused(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.relu(torch.addmm(bias, a, b))
    # endregion


# region: transpose
def transpose(a: torch.Tensor) -> torch.Tensor:
    return a.T.contiguous()
    # endregion
