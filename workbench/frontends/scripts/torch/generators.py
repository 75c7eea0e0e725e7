"""Generators on "cuda". They draw the CPU's numbers, but show a GPU's state: a seed and an offset.

Kernels that draw their own random numbers read those two, and move the offset on.
"""

import torch

from workbench.frontends.scripts.torch.tensors import GPU, names_gpu

_Host = torch._C.Generator


class _AnyGenerator(type(_Host)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Host)


class Generator(_Host, metaclass=_AnyGenerator):
    def __new__(cls, device: torch.device | str | int = "cpu", host: _Host | None = None) -> _Host:  # type: ignore[misc]
        return super().__new__(cls) if names_gpu(device) else _Host(device)

    def __init__(self, device: object, host: _Host | None = None) -> None:
        self.host = host or _Host()
        """The generator that torch's operators are given in place of this one."""
        self._offset = 0
        self._host_states: dict[tuple[int, int], torch.Tensor] = {}  # by seed and offset

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return GPU

    def manual_seed(self, seed: int) -> "Generator":
        self.host.manual_seed(seed)
        self.set_offset(0)
        return self

    def seed(self) -> int:
        self.manual_seed(seed := _Host().seed())
        return seed

    def initial_seed(self) -> int:
        return self.host.initial_seed()

    def get_offset(self) -> int:
        """It moves on whenever torch has drawn numbers, and starts again with each seed."""
        seed, state = self.host.initial_seed(), self.host.get_state()
        if not torch.equal(state, self._host_states.get((seed, self._offset), state[:0])):
            is_fresh = torch.equal(state, _Host().manual_seed(seed).get_state())
            self._offset = 0 if is_fresh else self._offset + 4
            self._host_states[seed, self._offset] = state
        return self._offset

    def set_offset(self, offset: int) -> "Generator":
        key, self._offset = (self.host.initial_seed(), offset), offset
        if key not in self._host_states:
            if not offset:
                self.host.manual_seed(key[0])
            torch.rand(min(offset, 1), generator=self.host, device="cpu")  # A later offset never looks newly seeded.
            self._host_states[key] = self.host.get_state()
        self.host.set_state(self._host_states[key])
        return self

    def get_state(self) -> torch.Tensor:
        words = torch.tensor([self.initial_seed(), self.get_offset()], dtype=torch.uint64, device="cpu")
        return words.view(torch.uint8)

    def set_state(self, new_state: torch.Tensor) -> "Generator":
        seed, offset = new_state.view(torch.uint64).tolist()
        if seed != self.initial_seed():
            self.host.manual_seed(seed)
        return self.set_offset(offset)
