"""Two changes to LLVM's form of a source, between clang's optimiser and its code generator, for PTX like NVRTC's."""

import itertools
import re

_ALIGNED = (
    r"(ptr(?: addrspace\(\d\))?) (?:[^,]* )?align (?:16|32|64|128|256|512|1024) (?:dereferenceable\(\d+\) )?(.+?)"
)
_COPY = re.compile(
    rf"^  (?:tail )?call void @llvm\.mem(?:cpy|move|set)[\w.]*\({_ALIGNED}, (?:{_ALIGNED}|i8 0), i64 (\d+), i1 false\)"
    r".*?(, !dbg !\d+)?(?:, !\w[\w.]* !\d+)*$",
    re.MULTILINE,
)
_LONGEST = 512  # bytes. A longer copy stays a loop.


def with_wide_copies(llvm: str) -> str:
    """A struct that is aligned to 16 bytes, such as a float4, is copied or cleared 16 at a time. clang would take 8."""
    names = (f"%wide.{number}" for number in itertools.count())

    def widened(call: re.Match[str]) -> str:
        to_type, to, from_type, source, size, place = call.groups("")
        if int(size) % 16 or int(size) > _LONGEST:
            return call[0]
        loads, stores = [], []
        for offset in range(0, int(size), 16):
            value = next(names) if source else "zeroinitializer"
            if source:
                loads.append(f"{(at := next(names))} = getelementptr i8, {from_type} {source}, i64 {offset}")
                loads.append(f"{value} = load <4 x i32>, {from_type} {at}, align 16")
            stores.append(f"{(at := next(names))} = getelementptr i8, {to_type} {to}, i64 {offset}")
            stores.append(f"store <4 x i32> {value}, {to_type} {at}, align 16")
        return "\n".join(f"  {line}{place}" for line in loads + stores)  # The two may overlap.

    return _COPY.sub(widened, llvm)


def with_attributes(llvm: str) -> str:
    """Makes an attribute of each annotation that builtins.h has put on a kernel. clang has none for them."""
    constants = dict(re.findall(r"(?m)^(@[.\w]+) = private .*? constant (.*), section", llvm))
    for function, text, values in re.findall(r"\{ ptr (@[\w$]+), ptr (@[.\w]+), [^}]*, ptr (@[.\w]+) \}", llvm):
        if name := re.search(r'c"(nvvm\.\w+)', constants[text]):
            numbers = re.findall(r"i\d+ (\d+)", constants[values]) or ["0"]
            numbers = [*numbers, "1", "1"][:3] if name[1] == "nvvm.cluster_dim" else numbers
            heading = rf"(?m)^(define .*{re.escape(function)}\(.*\).* #\d+)"
            llvm = re.sub(heading, rf'\1 "{name[1]}"="{",".join(numbers)}"', llvm)
    return llvm
