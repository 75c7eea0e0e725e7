"""`workbench bench`: the speed table."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="which groups of rows (default: all)")
    parser.add_argument("--list", action="store_true", help="name the groups, and measure nothing")
    parser.add_argument("--recorded", action="store_true", help="show what an H100 gave, as without a GPU")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each group there, as bench_GROUP.json")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the table, as an HTML page")


def run(arguments: argparse.Namespace) -> int:
    from workbench import profiling
    from workbench.profiling import bench

    groups = bench.groups()
    if unknown := [name for name in arguments.groups if name not in groups]:
        print(f"There is no benchmark {unknown[0]!r}. There are: {', '.join(groups)}.", file=sys.stderr)
        return 2
    if arguments.list:
        print("\n".join(f"{name:{max(map(len, groups))}}  {group.title}" for name, group in groups.items()))
        return 0
    if arguments.save:
        arguments.save.mkdir(parents=True, exist_ok=True)

    results, roofline, status = [], None, 0
    for name in arguments.groups or groups:
        try:
            if not arguments.recorded and bench.can_run(name):
                result = bench.run(name, roofline)
                roofline = result.roofline
                if arguments.save:
                    result.save(arguments.save / f"bench_{name}.json")
            elif arguments.save:
                raise profiling.ProfileError(
                    "Nothing was measured, so there is nothing to save. It needs a GPU and torch."
                )
            else:
                result = bench.recorded(name)
        except profiling.ProfileError as error:
            print(f"{name}: {error}\n", file=sys.stderr)
            status = 1
            continue
        results.append(result)
        print(result, end="\n\n", flush=True)
    for ceilings in {result.where.partition("(")[0]: result.roofline for result in reversed(results)}.values():
        print(f"The roofline is what a large copy and the vendor's largest products reach:\n{ceilings}")
    if results and arguments.plot:
        from workbench import viz

        viz.bench(*results).write_html(arguments.plot)
    return status
