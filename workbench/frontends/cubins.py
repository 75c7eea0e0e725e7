"""Reads what a kernel takes from the chip out of the machine code that another compiler made."""

import struct

from workbench.runtime import Resources

_REGISTERS, _STACK = 0x2F, 0x11  # attributes in the section .nv.info, which nvdisasm calls REGCOUNT and FRAME_SIZE
_SIZED = 4  # the form of an attribute whose value follows it


def resources(cubin: bytes, entry: str) -> Resources:
    """The registers and the stack of one entry of a cubin, which is an ELF file. All of the stack counts as spills."""
    table, header_size, count, names_at = struct.unpack_from("<40xQ10xHHH", cubin)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + i * header_size) for i in range(count)]

    def text(at: int) -> str:
        return cubin[at : cubin.index(0, at)].decode()

    sections = {text(headers[names_at][1] + name): (start, size) for name, start, size in headers}
    at, size = sections[".nv.info"]
    end, found = at + size, {}
    while at < end:
        form, attribute, size = struct.unpack_from("<BBH", cubin, at)
        if form == _SIZED and attribute in (_REGISTERS, _STACK):
            symbol, value = struct.unpack_from("<II", cubin, at + 4)
            (name,) = struct.unpack_from("<I", cubin, sections[".symtab"][0] + 24 * symbol)
            found[text(sections[".strtab"][0] + name), attribute] = value
        at += 4 + size * (form == _SIZED)
    stack = found.get((entry, _STACK), 0)
    return Resources(found[entry, _REGISTERS], stack, stack, stack, 0, 0)
