"""`workbench profile`: nsys, ncu or perf on a command, or a look at a report. The magics take the same options."""

import argparse
import functools
import sys

TOOLS = {
    "nsys": "a timeline of ranges, launches, kernels and copies, from Nsight Systems",
    "ncu": "each kernel's counters, explained, from Nsight Compute",
    "perf": "the CPU's event counts, or with --record its call stacks",
}


def add_tool_options(parser: argparse.ArgumentParser, tool: str) -> None:
    """Options that become keywords of `profiling.<tool>`. One that is left out keeps the function's default."""

    option = functools.partial(parser.add_argument, default=argparse.SUPPRESS)
    option("-o", "--output", metavar="STEM", help=f"where to keep the tool's own files (default: profiles/{tool})")
    if tool == "ncu":
        option("-k", "--kernel", metavar="REGEX", help="only kernels whose names match")
        option("--skip", type=int, metavar="N", help="pass over this many launches first")
        option("--launches", type=int, metavar="N", help="profile at most this many (default: 10)")
        option("--full", action="store_true", help="collect every section, for NVIDIA's viewer")
    if tool == "perf":
        option("--record", action="store_true", help="sample call stacks, for a flame graph")
        option("-e", "--events", action="append", metavar="LIST", help="events, as `perf list` names them")
        option("--frequency", type=int, metavar="HZ", help="samples a second (default: 999)")
        option("--native", action="store_true", help="leave Python's functions out of the stacks")
    option("-X", dest="options", action="append", metavar="OPTION", help=f"for {tool} itself, as in -X=--name=value")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_subparsers(dest="tool", required=True, metavar="TOOL")
    for tool, summary in (TOOLS | {"show": "a report that a profiler, or the workbench, has written"}).items():
        own = tools.add_parser(tool, help=summary, description=f"Prints {summary}.")
        if tool in TOOLS:
            add_tool_options(own, tool)
            own.add_argument("target", nargs="+", metavar="COMMAND", help="after --, the program and its arguments")
        else:
            own.add_argument("target", metavar="FILE")
        if tool in ("ncu", "show"):
            own.add_argument("--lines", action="store_true", help="also print the longest launch's source, with counts")
        if tool in ("nsys", "show"):
            own.add_argument("--perfetto", metavar="FILE", help="also write the timeline for ui.perfetto.dev")


def run(arguments: argparse.Namespace) -> int:
    from workbench import profiling, tables

    known = ("output", "kernel", "skip", "launches", "full", "record", "events", "frequency", "native", "options")
    keywords = {name: value for name, value in vars(arguments).items() if name in known}
    try:
        report = getattr(profiling, arguments.tool if arguments.tool in TOOLS else "load")(arguments.target, **keywords)
        print(report)
        if getattr(arguments, "lines", False):
            from workbench import viz

            if not isinstance(report, profiling.KernelReport):
                raise profiling.ProfileError("Only a report of Nsight Compute has counts by line.")
            print(f"\n{viz.annotate(report)}")
        if getattr(arguments, "perfetto", None):
            if not isinstance(report, tables.Timeline):
                raise profiling.ProfileError("Perfetto shows timelines, and this report has none.")
            profiling.to_perfetto(report, arguments.perfetto)
    except profiling.ProfileError as error:
        print(error, file=sys.stderr)
        return 1
    return 0
