"""A source's `__device__` and `__constant__` variables: their names in the PTX, their types, and who sets them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from workbench.runtime.compile import compiler
from workbench.runtime.compile.declarations import without_comments
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError
from workbench.sim.ptx.names import qualified

_DECLARED = re.compile(r"^(?:\.(?:visible|weak|common) )?\.(?:global|const)\b[^=;\[]*?([\w$]+)\s*[\[=;]", re.MULTILINE)
_LIBRARIES = ("cooperative_groups", "cub", "cuda", "cute", "cutlass", "std", "thrust")
_SETS = r"\b(?:cudaMemcpyToSymbol(?:Async)?\s*\(|cudaGetSymbolAddress\s*\([^,;]*,)\s*(?:[\w:]*::)?(\w+)"


def declared(ptx: str, texts: Iterable[str] | None) -> dict[str, str]:
    """The PTX's symbol for each variable that the user's texts name, by its C++ name. Without texts, for all."""
    names = {qualified(symbol): symbol for symbol in _DECLARED.findall(ptx) if "$" not in symbol}
    names = {name: symbol for name, symbol in names.items() if name.partition("::")[0] not in _LIBRARIES}
    words = set(re.findall(r"\w+", " ".join(texts))) if names and texts is not None else None
    return {name: symbol for name, symbol in names.items() if words is None or words.issuperset(name.split("::"))}


def any_used(ptx: str, symbols: Collection[str]) -> bool:
    """Whether the PTX names one of them outside its declaration. It declares even a `constexpr` that was folded."""
    return bool(symbols) and not set(re.findall(r"[\w$]+", _DECLARED.sub("", ptx))).isdisjoint(symbols)


def set_by_host(unit: Unit, name: str) -> str | None:
    """Where the source's host code sets a variable, such as "line 12 of kernel.cu", if it does."""
    word = name.rpartition("::")[2]
    for file, text in unit.written.items():
        if word not in text or not ("Symbol" in text or "__managed__" in text):
            continue
        code = without_comments(text)
        places = [match.start() for match in re.finditer(_SETS, code) if match[1] == word]
        if re.search(rf"\b__managed__\b[^;(){{}}]*\b{word}\b", code):  # which the host assigns to like any other
            assignments = re.finditer(rf"[;{{}})]\s*({word})\b(?:\[[^;=]*\]|\.\w+)*\s*=(?!=)", code)
            places += [match.start(1) for match in assignments]
        if places:
            return f"line {code.count(chr(10), 0, places[0]) + 1} of {file}"
    return None


def constants(unit: Unit, names: Sequence[str], arch: str, defines: Mapping[str, str]) -> tuple[int, ...]:
    """The values of integer constants, which the compiler writes into the mangled name of a template's instance."""
    probe = "\ntemplate <long long...> __global__ void __wb_constants() {}\n"
    probed = replace(unit, linked={**unit.linked, unit.main: unit.linked[unit.main] + probe})
    instance = f"__wb_constants<{', '.join(f'(long long)({name})' for name in names)}>"
    try:
        entry = compiler.compile_unit(probed, instance, arch, defines).entry
    except CompileError:
        if len(names) > 1:  # to name the one that is at fault
            return tuple(value for name in names for value in constants(unit, [name], arch, defines))
        raise CompileError(f"{unit.main} has no integer constant `{names[0]}` outside its functions.") from None
    return tuple(int(value.replace("n", "-")) for value in re.findall(r"Lx(n?\d+)E", entry))


def pointer_type(unit: Unit, name: str, arch: str, defines: Mapping[str, str]) -> str:
    """The type of a variable's address, from the compiler. Empty for a function's own static variable."""
    probe = f"\n__global__ void __wb_variable(decltype(&{name}) pointer) {{}}\n"
    probed = replace(unit, linked={**unit.linked, unit.main: unit.linked[unit.main] + probe})
    try:
        return compiler.compile_unit(probed, "__wb_variable", arch, defines).parameter_types[0]
    except CompileError:
        return ""
