"""Merges a DAG's neighbouring nodes of one owner into clusters that form no cycle."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

_SEARCH_STEPS = 200
"""A merge that takes more to be proved safe is not made, which keeps the time linear."""


class _Clusters:
    """Union-find, with the edges between clusters. A cluster is known by one of its nodes."""

    def __init__(self, sources: Sequence[Sequence[int]]) -> None:
        self.parents = list(range(len(sources)))
        self.before = [dict.fromkeys(each) for each in sources]
        self.after: list[dict[int, None]] = [{} for _ in sources]
        for node, each in enumerate(sources):
            for source in each:
                self.after[source][node] = None

    def find(self, node: int) -> int:
        while (parent := self.parents[node]) != node:
            self.parents[node] = self.parents[parent]
            node = self.parents[node]
        return node

    def merge(self, a: int, b: int) -> None:
        a, b = sorted(
            (self.find(a), self.find(b)), key=lambda x: len(self.before[x]) + len(self.after[x])
        )
        if a != b:
            self.parents[a] = b
            for edges, opposite in ((self.before, self.after), (self.after, self.before)):
                edges[b].pop(a, None)
                for other in edges[a]:
                    if other != b:
                        del opposite[other][a]
                        opposite[other][b] = edges[b][other] = None

    def may_have_detour(self, first: int, last: int) -> bool:
        """Whether a path between two clusters may pass through a third, searched from both ends."""

        def search(start: int, goal: int, edges: list[dict[int, None]]) -> Iterator[bool]:
            seen, frontier = {start}, [start]
            for node in frontier:
                for other in edges[node]:
                    yield other == goal and node != start
                    if other != goal and other not in seen:
                        seen.add(other)
                        frontier.append(other)

        ends = zip(search(first, last, self.after), search(last, first, self.before), strict=False)
        return any(any(found) or step == _SEARCH_STEPS for step, found in enumerate(ends))


def cluster(
    owners: Sequence[Hashable | None],
    sources: Sequence[Sequence[int]],
    siblings: Iterable[Sequence[int]],
) -> list[int]:
    """Each node's cluster. Nodes are in order, and one with no owner stays alone.

    A node's level is the most times that a path to it leaves an owner. Every edge out of a cluster
    of one level leads to a higher one, so those can be merged with no search at all.
    """
    clusters, levels = _Clusters(sources), list[int]()
    for owner, each in zip(owners, sources, strict=True):
        levels.append(max((levels[x] + (owners[x] not in (None, owner)) for x in each), default=0))
    edges = [
        (x, n) for n, each in enumerate(sources) for x in each if owners[x] == owners[n] is not None
    ]
    for group in (*edges, *siblings):
        firsts: dict[Hashable, int] = {}
        for node in group:
            if owners[node] is not None:
                clusters.merge(firsts.setdefault((owners[node], levels[node]), node), node)
    for edge in reversed(edges):
        first, last = map(clusters.find, edge)
        if first != last and not clusters.may_have_detour(first, last):
            clusters.merge(first, last)
    return [*map(clusters.find, range(len(owners)))]
