"""Graphs that are captured from streams. Nodes with no path between them are in no order, as two streams are."""

import graphlib

from workbench.frontends.programs.calls.table import call
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Done, Graph, Point, Work


@call()
def cudaStreamBeginCapture(cuda: Session, stream: int) -> None:
    queue = cuda.stream(stream)
    if queue is cuda.streams[0] or queue.end.graph:
        raise Refused(Code.ILLEGAL_STATE if queue.end.graph else Code.STREAM_CAPTURE_UNSUPPORTED)
    queue.end = Point(queue.end.after, Graph())


@call()
def cudaStreamEndCapture(cuda: Session, stream: int, out: int) -> None:
    end = cuda.stream(stream).end
    if not (graph := end.graph):
        raise Refused(Code.ILLEGAL_STATE)
    for each in cuda.streams:
        each.end = Point(each.end.after) if each.end.graph is graph else each.end
    cuda.give(out, "Q", 0)
    if graph.is_spoilt:
        raise Refused(Code.STREAM_CAPTURE_INVALIDATED)
    if graph.nodes.keys() - end.nodes - {node for before in graph.nodes.values() for node in before}:
        raise Refused(Code.STREAM_CAPTURE_UNJOINED)
    cuda.give(out, "Q", cuda.keep(graph))


@call()
def cudaStreamIsCapturing(cuda: Session, stream: int, out: int) -> None:
    graph = cuda.stream(stream).end.graph
    cuda.give(out, "i", 1 + graph.is_spoilt if graph else 0)


@call("cudaGraphInstantiateWithFlags", "cudaGraphClone")
def cudaGraphInstantiate(cuda: Session, out: int, graph: int) -> None:
    cuda.give(out, "Q", cuda.keep(Graph({node: {*before} for node, before in cuda.get(graph, Graph).nodes.items()})))


@call("cudaGraphExecDestroy")
def cudaGraphDestroy(cuda: Session, graph: int) -> None:
    cuda.get(graph, Graph, destroy=True)


@call()
def cudaGraphLaunch(cuda: Session, graph: int, stream: int) -> None:
    nodes, queue = cuda.get(graph, Graph).nodes, cuda.stream(stream)
    cuda.refuse_in_capture(queue.end.graph)
    start, ends = cuda.end_of(queue).after, dict[Work, frozenset[Done]]()
    for node in graphlib.TopologicalSorter(nodes).static_order():
        ends[node] = cuda.do(node, cuda.pending.among(start.union(*(ends[each] for each in nodes[node]))))
    queue.end = Point(start.union(*ends.values()))
