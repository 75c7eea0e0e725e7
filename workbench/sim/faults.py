"""What the simulator raises, and what it only warns of."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from workbench.sim.source import Location, Sources
from workbench.sim.wording import in_words_of

if TYPE_CHECKING:
    from workbench.sim.report.summary import Report

_P = ParamSpec("_P")
_R = TypeVar("_R")
Index3 = tuple[int, int, int]
_NAMED = 5  # further findings in a message

#: Every kind of fault, with its usual cure. A check that knows more gives a cure of its own.
CURES = {
    "race": "Put a barrier that both threads reach between the two accesses.",
    "proxy-fence": "Run fence.proxy.async between the stores and the read: in each writer before the barrier, or in "
    "each thread that issues the TMA store or the wgmma, after the barrier.",
    "accumulator": "Run wgmma.commit_group and wgmma.wait_group before touching the accumulators.",
    "early-exit": "End the kernel with a cluster barrier, so that no block exits while another uses its memory.",
    "deadlock": "Check each barrier's count, its expected bytes, and that the parity flips once per lap of the stages.",
    "barrier": "Make the barrier's count equal to the number of arrivals in one phase.",
    "divergence": "Move the instruction out of the branch, so that the whole warp reaches it.",
    "out-of-bounds": "Guard the access with the array's size, and check the index arithmetic.",
    "misaligned": "Keep the base, the pitch and the offset multiples of the access's size, or use a narrower access.",
    "uninitialized": "Write those bytes first (zeros, for the edge of a tile), or keep them out of the result. If a "
    "copy is to fill them, wait for it.",
    "tensor-map": "Pass a wb.TensorMap as a `const __grid_constant__` parameter, and give TMA its address.",
    "tensor-memory": "Allocate enough columns, and count them from the address that tcgen05.alloc wrote.",
    "descriptor": "Compare its bits with those of layout.InstructionDescriptor or layout.Tcgen05Descriptor.",
    "metadata": "Give each group of four columns two different indices, the lower one first.",
    "cancellation": "Leave the loop as soon as query_cancel.is_canceled gives false.",
    "limit": "Use a smaller block, cluster or tile, or fewer stages.",
    "budget": "Check the loop's exit condition. If the kernel really needs more, raise `budget`.",
    "trap": "The kernel stopped itself: look at the condition that leads here.",
    "target": "Build the kernel for a target that has it, or guard the line with `#if __CUDA_ARCH__ >= ...`.",
    "unsupported": "Run this kernel on a GPU, or use a form that docs/instructions.md lists.",
}


@dataclass(frozen=True)
class Site:
    """One party to a fault: an instruction, and the thread that ran it where there is one."""

    location: Location
    instruction: str
    thread: Index3 | None = None
    block: Index3 | None = None


class KernelFault(RuntimeError):
    """A mistake that the simulator found in a kernel.

    `kind` is a key of `CURES`. `file` and `line` are in the kernel's own source, outside any inlined helper.
    `thread` and `block` are (x, y, z). `other` is the second party of a race, and `other_line` its line.

    A launch raises the first fault that it finds. `findings` lists that one and the run's `others`. `report` is what
    the run counted, or None if the kernel never started. It is left behind when the fault is pickled.
    """

    def __init__(
        self,
        kind: str,
        summary: str,
        site: Site | None = None,
        other: Site | None = None,
        address: int | None = None,
        cure: str | None = None,
        listing: str = "",
        sources: Mapping[str, str] | None = None,
        others: Sequence[KernelFault] = (),
    ) -> None:
        self.others = tuple(others)
        self.report: Report | None = None
        self.kind, self.summary, self.site, self.other, self.address = kind, summary, site, other, address
        self.cure, self.listing, self.sources = cure or CURES[kind], listing, sources or {}
        self.file = site.location.outermost.file if site else None
        self.line = site.location.outermost.line if site else None
        self.thread = site.thread if site else None
        self.block = site.block if site else None
        self.other_line = other.location.outermost.line if other else None
        lines = [f"{self.heading}: {summary}", listing, f"Usual cure: {self.cure}", self.also]
        super().__init__("\n".join(filter(None, lines)))

    @property
    def findings(self) -> list[KernelFault]:
        return [self, *self.others]

    @property
    def heading(self) -> str:
        """Such as "race at line 12"."""
        return f"{self.kind} at line {self.line}" if self.site else self.kind

    @property
    def alone(self) -> str:
        """The message without the run's other findings."""
        return str(self).removesuffix(f"\n{self.also}")

    @property
    def also(self) -> str:
        """A sentence that names the run's other findings, if there are any."""
        names = [f.heading + f" (with line {f.other_line})" * (f.other_line not in (None, f.line)) for f in self.others]
        listed = "; ".join(names[:_NAMED]) + f"; and {len(names) - _NAMED} more" * (len(names) > _NAMED)
        return f"Also found, perhaps as a result: {listed}. The fault's `findings` has each in full." * bool(names)

    def quoting(self, sources: Sources, others: Sequence[KernelFault] = ()) -> KernelFault:
        """The same fault, with the text of its lines, and its cure in their words."""
        locations = dict.fromkeys(site.location for site in (self.site, self.other) if site)
        texts = {frame.file: sources.file(frame.file) for location in locations for frame in location.frames}
        cure = in_words_of(self.cure, texts[self.file], texts.values()) if self.file else self.cure
        return KernelFault(*self._facts[:-1], cure, "\n".join(map(sources.quote, locations)), texts, others)

    def reworded(self, words: Callable[[KernelFault], tuple[str, str]]) -> KernelFault:
        """The same fault and its others, each with the summary and the cure that `words` gives it."""
        summary, cure = words(self)
        others = [other.reworded(words) for other in self.others]
        fault = KernelFault(self.kind, summary, *self._facts[2:-1], cure, self.listing, self.sources, others)
        fault.report = self.report
        return fault

    @property
    def _facts(self) -> tuple[str, str, Site | None, Site | None, int | None, str]:
        return self.kind, self.summary, self.site, self.other, self.address, self.cure

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (*self._facts, self.listing, self.sources, self.others)

    def _render_traceback_(self) -> list[str]:
        return short_traceback(self)

    def _repr_html_(self) -> str:
        from workbench import viz

        return viz.fault(self).html


def short_traceback(error: BaseException) -> list[str]:
    """What IPython shows, where it is the error's `_render_traceback_`: the message, and no frame of ours."""
    from workbench import viz

    return viz.traceback_lines(error)


def refuses_briefly(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Gives a short traceback to the errors that our code under `function` raises on purpose. A crash keeps its own."""

    @functools.wraps(function)
    def call(*args: _P.args, **options: _P.kwargs) -> _R:
        try:
            return function(*args, **options)
        except (ValueError, TypeError, KeyError) as error:
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            code = traceback.FrameSummary(frame.f_code.co_filename, line, "").line or ""
            if frame.f_globals.get("__name__", "").startswith("workbench.") and code.startswith("raise "):
                vars(error)["_render_traceback_"] = functools.partial(short_traceback, error)
            raise

    return call


class KernelWarning(UserWarning):
    """Something in a kernel that is suspect, though it may be meant."""


def warn(message: str, category: type[Warning]) -> None:
    """Blames the first caller outside this package, however deep in it the launch was."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda name: name.startswith("workbench."), modules)
    warnings.warn(message, category, stacklevel=1 + sum(1 for _ in inside))


class PTXError(ValueError):
    """Text that is not well-formed PTX, or that lacks the kernel asked for."""


class ArgumentError(ValueError):
    """Arguments that do not fit the kernel's parameters."""
