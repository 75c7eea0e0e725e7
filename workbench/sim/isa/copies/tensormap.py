"""Tensor maps that a kernel builds or changes for itself."""

from __future__ import annotations

import numpy as np

from workbench.sim.isa.decode import SCOPES, Decoder, instruction
from workbench.sim.machine.events import Access, Fence, Semantics
from workbench.sim.machine.memory import access, tensormaps
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group

_BY_AXIS = ("box_dim", "global_dim", "global_stride", "element_stride")
_WHOLE = ("global_address", "rank", "elemtype", "swizzle_mode", "swizzle_atomicity", "interleave_layout", "fill_mode")


@instruction("tensormap.replace")
def replace(d: Decoder) -> Step:
    """The fields of a tiled map, without interleaving."""
    d.require("tile"), d.require("b1024")
    field, space, kind = d.require(*_BY_AXIS, *_WHOLE), d.space("global", "shared"), d.require("b32", "b64")
    address, axis, value = d.address(space), d.literal(*range(5)) if field in _BY_AXIS else 0, d.source(kind)

    def run(m: Machine, g: Group) -> None:
        for request in access.resolve(m, g, space, address(m, g), tensormaps.SIZE, "changes a tensor map of"):
            places = request.offsets[:, None] + np.arange(tensormaps.SIZE)
            maps = request.memory.data[places]
            for one, new in zip(maps, g.spread(value(m, g))[request.positions].tolist(), strict=True):
                if not tensormaps.replace(one, field, axis, new):
                    raise m.fault(
                        "unsupported", f"The simulator has no tensor maps whose {field} is {new}.", int(g.ids[0])
                    )
            if request.space == "global":
                m.emit(Access("write", request, values=maps))
            request.memory.data[places] = maps

    return d.step(run)


@instruction("tensormap.cp_fenceproxy")
def publish(d: Decoder) -> Step:
    """Copies a map from shared to global memory."""
    for qualifier in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        d.require(qualifier)
    semantics = Semantics("release", d.require(*SCOPES), "tensormap")
    to, source, size = d.address("global"), d.address("shared"), d.literal(tensormaps.SIZE)

    def run(m: Machine, g: Group) -> None:
        maps = m.shared.data[
            access.resolve_shared(m, g, source(m, g), size, "reads").offsets[:, None] + np.arange(size)
        ]
        for request in access.resolve(m, g, "global", to(m, g), size, "writes", align=64):
            m.emit(Access("write", request, values=maps[request.positions]))
            request.memory.data[request.offsets[:, None] + np.arange(size)] = maps[request.positions]
            m.emit(Fence(request.group, semantics, addresses=request.addresses))

    return d.step(run)
