"""Algorithms on a graph of files. None of them is recursive."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

Graph = Mapping[str, Collection[str]]


def reach(graph: Graph, starts: Iterable[str]) -> dict[str, str]:
    """Map each node reachable from `starts` in one or more steps to its predecessor on a shortest path."""
    before: dict[str, str] = {}
    for node in (queue := list(starts)):
        for target in sorted(graph.get(node, ())):
            if target not in before:
                before[target] = node
                queue.append(target)
    return before


def find_cycles(graph: Graph) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each strongly connected component that has a cycle, together with a short cycle in it."""
    while True:
        try:
            TopologicalSorter({node: sorted(targets) for node, targets in graph.items()}).prepare()
            return
        except CycleError as error:
            start = min(error.args[1])
        onward = reach(graph, [start])
        backward: dict[str, set[str]] = {}
        for node in onward:
            for target in graph.get(node, ()):
                backward.setdefault(target, set()).add(node)
        group, way = reach(backward, [start]), [onward[start]]
        while way[-1] != start:
            way.append(onward[way[-1]])
        yield sorted(group), way[::-1]
        graph = {node: targets for node, targets in graph.items() if node not in group}
