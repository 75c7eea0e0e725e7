"""The order in which divergent threads take turns.

The scheduler always runs the threads that are furthest behind, so the others wait and the warp reconverges. Position
in the text is a poor measure of "behind", because compilers move cold branches to the end and latches to the top.
Here an instruction comes after everything that can lead to it, and a loop's whole body comes before its exits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from workbench.sim.faults import PTXError

MAX_LOOP_DEPTH = 256
_Node = TypeVar("_Node")


def ranks(successors: list[list[int]]) -> list[int]:
    """Each instruction's place in that order, given where each can go next. Instruction 0 is the entry."""
    order, back_edges = _depth_first(successors)
    position = {node: place for place, node in enumerate(order)}
    predecessors: dict[int, list[int]] = {node: [] for node in order}
    for node in order:
        for successor in successors[node]:
            predecessors[successor].append(node)

    # An instruction's key lists the heads of the loops around it, outermost first, and then itself.
    keys: list[list[int]] = [[] for _ in successors]
    for head in sorted(back_edges, key=position.__getitem__):
        body, frontier = {head}, list(back_edges[head])
        while frontier:
            node = frontier.pop()
            if node not in body and position[node] > position[head]:
                body.add(node)
                frontier += predecessors[node]
        for node in body:
            keys[node].append(position[head])
            if len(keys[node]) > MAX_LOOP_DEPTH:
                raise PTXError(f"Loops nest more than {MAX_LOOP_DEPTH} deep, which is the simulator's limit.")
    places = [len(order)] * len(successors)
    for place, node in enumerate(sorted(order, key=lambda node: [*keys[node], position[node]])):
        places[node] = place
    return places


def reachable(starts: Iterable[_Node], onward: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """`starts`, and all that `onward` leads to from them."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        new = set(onward(frontier.pop())) - found
        found |= new
        frontier += new
    return found


def basic_blocks(successors: list[list[int]], ends: set[int]) -> dict[int, list[int]]:
    """The reachable runs of instructions with one way in and one way out, by their first. None goes on past `ends`."""
    order = _depth_first(successors)[0]
    ways_in = Counter([0, *(successor for node in order for successor in set(successors[node]))])
    blocks: dict[int, list[int]] = {}
    continuing: dict[int, list[int]] = {}
    for node in order:
        block = continuing.pop(node) if node in continuing else blocks.setdefault(node, [])
        block.append(node)
        if node not in ends and len(set(successors[node])) == 1 and ways_in[successors[node][0]] == 1:
            continuing[successors[node][0]] = block
    return blocks


def _depth_first(successors: list[list[int]]) -> tuple[list[int], dict[int, list[int]]]:
    """The reachable instructions in reverse post-order, and for each loop's head the jumps back to it."""
    finished: list[int] = []
    back_edges: dict[int, list[int]] = {}
    on_path = {0: True}
    path = [(0, iter(sorted(successors[0], reverse=True)))]
    while path:
        node, remaining = path[-1]
        successor = next(remaining, None)
        if successor is None:
            on_path[node] = False
            finished.append(path.pop()[0])
        elif successor not in on_path:
            on_path[successor] = True
            path.append((successor, iter(sorted(successors[successor], reverse=True))))
        elif on_path[successor]:
            back_edges.setdefault(successor, []).append(node)
    return finished[::-1], back_edges


def read_before_written(successors: list[list[int]], reads: list[int], writes: list[int]) -> int:
    """The registers that some path from the entry reads before it writes them. Each set of registers is a bit mask."""
    blocks = basic_blocks(successors, set())
    needs, gives = dict.fromkeys(blocks, 0), dict.fromkeys(blocks, 0)
    for first, nodes in blocks.items():
        for node in reversed(nodes):
            needs[first] = needs[first] & ~writes[node] | reads[node]
            gives[first] |= writes[node]
    changed = True
    while changed:
        changed = False
        for first, nodes in reversed(blocks.items()):
            for successor in successors[nodes[-1]]:
                if more := needs[successor] & ~gives[first] & ~needs[first]:
                    needs[first], changed = needs[first] | more, True
    return needs[0]


def dominators(successors: list[list[int]]) -> tuple[list[int], dict[int, int]]:
    """Each basic block's first instruction. For each instruction, a bit mask of the blocks on every path to it."""
    blocks = basic_blocks(successors, set())
    bits = {first: 1 << place for place, first in enumerate(blocks)}
    masks, changed = dict.fromkeys(blocks, -1) | {0: 1}, True
    while changed:
        changed = False
        for first, nodes in blocks.items():
            for successor in successors[nodes[-1]]:
                if (mask := masks[successor] & masks[first] | bits[successor]) != masks[successor]:
                    masks[successor], changed = mask, True
    return list(blocks), {node: masks[first] for first, nodes in blocks.items() for node in nodes}
