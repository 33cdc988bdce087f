"""Finds the cycles of a directed graph."""

from graphlib import CycleError, TopologicalSorter

# For each node, the nodes that it depends on, each with an example of why.
Graph = dict[str, dict[str, str]]


def describe_cycles(graph: Graph) -> list[str]:
    """Gives a text for each cycle, until cutting one edge of each would leave none."""
    edges = {node: sorted(set(targets) - {node}) for node, targets in sorted(graph.items())}
    found: list[str] = []
    while True:
        try:
            TopologicalSorter(edges).prepare()
            return found
        except CycleError as error:
            path = error.args[1][::-1]
        steps = [f"  {a} -> {b}: {graph[a][b]}" for a, b in zip(path, path[1:], strict=False)]
        found.append("\n".join(["a cycle:", *steps]))
        edges[path[-2]].remove(path[-1])
