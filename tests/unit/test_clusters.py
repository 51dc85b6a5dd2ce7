"""Clusters of random DAGs form no cycle, and no two neighbours could be merged."""

import graphlib
import random

from lamina.passes.partition.clusters import cluster


def is_acyclic(edges, homes):
    sorter = graphlib.TopologicalSorter()
    for a, b in edges:
        if homes[a] != homes[b]:
            sorter.add(homes[b], homes[a])
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


def test_clusters_are_acyclic_and_maximal():
    rng = random.Random(0)
    for _ in range(500):
        count = rng.randint(2, 25)
        owners = rng.choices([None, "a", "a", "b"], k=count)
        sources = [rng.sample(range(n), min(n, rng.randint(0, 2))) for n in range(count)]
        edges = [(x, n) for n, each in enumerate(sources) for x in each]
        homes = cluster(owners, sources, [rng.sample(range(count), 2)])
        assert is_acyclic(edges, homes)
        assert all(
            owners[n] == owners[home] and (owners[n] or n == home) for n, home in enumerate(homes)
        )
        for a, b in edges:
            if owners[a] and owners[a] == owners[b] and homes[a] != homes[b]:
                assert not is_acyclic(edges, [homes[a] if x == homes[b] else x for x in homes])
