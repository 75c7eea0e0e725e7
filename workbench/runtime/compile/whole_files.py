"""Makes a file that was written for nvcc fit for NVRTC, which takes no host code and includes nothing by itself.

Host code is blanked where it stands, so that every line keeps its number. Whatever device code names is kept.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from workbench.runtime.compile import standard_headers
from workbench.runtime.compile.declarations import DIRECTIVE, Declaration, blank, split, without_comments
from workbench.runtime.compile.sources import INCLUDE, Unit

# Any other header that is missing stays an error: it may be the user's own, and set macros.
_HOST_HEADER = re.compile(
    r"atomic|bitset|chrono|condition_variable|deque|exception|filesystem|functional|future|initializer_list|"
    r"iomanip|iterator|list|memory|mutex|numeric|optional|queue|random|regex|stack|stdexcept|string|string_view|thread|"
    r"typeinfo|variant|vector|(unordered_)?(map|set)|(io|i|o|f|s)stream|"
    r"c(ctype|errno|inttypes|signal|stdarg|stdbool|time|wchar)|"
    r"(ctype|dirent|dlfcn|errno|fcntl|getopt|glob|inttypes|malloc|memory|mpi|omp|pthread|signal|stdarg|stdbool|strings|time|"
    r"unistd|Python|cublas\w*|cudnn\w*|cufft\w*|curand|cusolver\w*|cusparse\w*|nccl|nvToolsExt\w*|nvml|nvrtc|"
    r"cudaTypedefs|cuda_profiler_api|helper_(cuda|functions|image|string|timer))\.h|"
    r"(ATen|arpa|c10|netinet|nvtx3|pybind11|sys|torch|cub/device)/.*|cub/cub\.cuh|thrust/(device|host)_vector\.h"
)

# What a file may use with no line of its own for it, because nvcc or a host header brings it in.
_IMPLIED = {
    "u?int(8|16|32|64|ptr)_t": "#include <cstdint>",
    "INFINITY|NAN|M_(E|LOG2E|LN2|PI|2_SQRTPI|SQRT2|SQRT1_2)": "#include <cmath>",
    "(FLT|DBL)_(MAX|MIN|EPSILON)": "#include <cfloat>",
    "U?(INT|LONG|LLONG)_(MAX|MIN)": "#include <climits>",
    "std": "\n".join(f"#include <{name}>" for name in standard_headers.HEADERS if "." not in name),
    "(__)?half2?": "#include <cuda_fp16.h>",
    "(__)?nv_bfloat162?": "#include <cuda_bf16.h>",
    "CUtensorMap.*": "#include <cuda.h>",
    **{
        f"{scope}{name}": f"#include <cub/{scope.lower()}/{scope.lower()}_{name.lower()}.cuh>"
        for scope in ("Block", "Warp")
        for name in ("Exchange", "Load", "Reduce", "Scan", "Store")
    },
    "BlockRadixSort": "#include <cub/block/block_radix_sort.cuh>",
    "ushort": "typedef unsigned short ushort;",
    "uint": "typedef unsigned int uint;",
    "ulong": "typedef unsigned long ulong;",
}

_WORD = re.compile(r'(?<![\w"])[^\W\d]\w*')
_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(.*)", re.DOTALL)
_ON_DEVICE = re.compile(r"__(global|device|constant|shared|managed)__|\w+_(DEVICE|GLOBAL)")
# A launch, a call of CUDA's runtime, printing, a host namespace, or an explicit instantiation.
_ON_HOST = re.compile(
    r"<<<|\bcuda[A-Z]\w*+\s*+\(|\bostream\b|\busing\s+namespace\s+(std::|at|c10|torch)\b|\A\s*+template\s++\w"
)
_DECLARES = ("class", "constexpr", "enum", "operator", "struct", "template", "typedef", "using")


def device_part(unit: Unit, kernel: str, defines: Mapping[str, str]) -> tuple[Unit, str]:
    """The files without their host code, and the lines that must come before them."""
    macros = _Macros(unit.linked.values(), defines)
    statements = macros.leading_to({"{", ";"})
    found = {file: list(split(text, statements)) for file, text in unit.linked.items()}
    everything = [declaration for declarations in found.values() for declaration in declarations]
    on_device = macros.leading_to(filter(_ON_DEVICE.fullmatch, {*macros.users, *_words(everything)}))
    # A macro's call shows no names, so it stays if it may declare something that a kernel could use.
    may_declare = (macros.leading_to(_DECLARES) & statements) - macros.leading_to({"<<<"})
    own_types = {each.class_name for each in everything}

    named: dict[str, list[Declaration]] = defaultdict(list)
    kept = set()
    for declaration in everything:
        is_marked = not on_device.isdisjoint(_WORD.findall(declaration.head))
        # Branches of an #if can leave a brace open. The rest of the file then looks like one declaration.
        is_marked |= declaration.code.count("{") != declaration.code.count("}")
        if not is_marked and not declaration.class_name and _ON_HOST.search(declaration.code):
            continue
        names = _names(declaration, own_types)
        for name in names:
            named[name].append(declaration)
        if is_marked or not names or names & may_declare:
            kept.add(declaration)

    used, pending = set[str](), [*_WORD.findall(kernel), *_words(kept)]
    while pending:
        if (word := pending.pop()) not in used:
            used.add(word)
            fresh = set() if word in statements else set(named.get(word, ())) - kept
            pending += [*macros.words.get(word, ()), *_words(fresh)]
            kept |= fresh

    lacking = used - named.keys() - macros.words.keys()
    implied = [line for names, line in _IMPLIED.items() if any(map(re.compile(names).fullmatch, lacking))]
    linked = {file: _without(text, [d for d in found[file] if d not in kept]) for file, text in unit.linked.items()}
    return replace(unit, linked=linked), "".join(f"{line}\n" for line in implied)


def left_out(unit: Unit, part: Unit, word: str) -> tuple[str, range] | None:
    """The file and lines of a declaration of `word` that `device_part` took for host code."""
    for file, text in unit.linked.items():
        kept = part.linked[file].split("\n")
        for declaration in split(text):
            if word in _WORD.findall(declaration.head.partition("=")[0]):
                first = text.count("\n", 0, declaration.start) + 1
                lines = range(first, first + declaration.code.rstrip().count("\n") + 1)
                if word not in _WORD.findall("\n".join(kept[first - 1 : lines[-1]])):
                    return file, lines
    return None


class _Macros:
    """Which words each macro may expand to, over all its definitions."""

    def __init__(self, texts: Iterable[str], defines: Mapping[str, str]) -> None:
        directives = (line for text in texts for line in DIRECTIVE.findall(without_comments(text)))
        bodies = [*defines.items(), *(match.groups() for match in map(_DEFINE.match, directives) if match)]
        self.words: dict[str, set[str]] = defaultdict(set)
        self.users: dict[str, set[str]] = defaultdict(set)
        for name, body in bodies:
            self.words[name] |= set(re.findall(r"\w+|[{;]|<<<", body))
        for name, words in self.words.items():
            for word in words:
                self.users[word].add(name)

    def leading_to(self, words: Iterable[str]) -> set[str]:
        """These words, and every macro whose expansion may hold one."""
        found, pending = set(), list(words)
        while pending:
            if (word := pending.pop()) not in found:
                found.add(word)
                pending += self.users.get(word, ())
        return found


def _words(declarations: Iterable[Declaration]) -> list[str]:
    return [word for declaration in declarations for word in _WORD.findall(declaration.code)]


def _names(declaration: Declaration, own_types: set[str]) -> set[str]:
    """The words by which other code uses a declaration. Empty if it may have an effect though nothing names it."""
    if re.search(r"\b(operator|static_assert|using\s+namespace)\b", declaration.head):
        return set()
    template, specialises, _ = declaration.class_name.partition("<")
    if specialises and template.strip() not in own_types:
        return set()
    if re.search(r"\benum\b", declaration.head):
        return set(_WORD.findall(declaration.code)) - {"enum", "class", "typedef", "int"}
    return declaration.names


def _without(text: str, declarations: list[Declaration]) -> str:
    """The text without these declarations or host headers. Directives within them stay, but for a loop's pragmas."""
    pieces, end = [], 0
    for declaration in declarations:
        start, stop = declaration.start, declaration.start + len(declaration.code)
        removed = without_comments(text[start:stop])
        remains = list(blank(removed))
        for match in DIRECTIVE.finditer(removed):
            if not re.match(r"\s*#\s*pragma\s+(unroll|omp)", match[0]):
                remains[match.start() : match.end()] = text[start + match.start() : start + match.end()]
        pieces += [text[end:start], *remains]
        end = stop
    text = "".join([*pieces, text[end:]])
    return INCLUDE.sub(lambda match: "" if _HOST_HEADER.fullmatch(match[3]) else match[0], text)
