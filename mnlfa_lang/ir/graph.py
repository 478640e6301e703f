"""The few graph questions that models raise."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)
Other = TypeVar("Other")


def reachable(start: Iterable[Vertex], edges: Mapping[Vertex, Iterable[Vertex]]) -> list[Vertex]:
    """The start and all that follows it, nearest first."""
    found = list(dict.fromkeys(start))
    seen = set(found)
    for vertex in found:
        for following in edges.get(vertex, ()):
            if following not in seen:
                seen.add(following)
                found.append(following)
    return found


def adjacency(pairs: Iterable[tuple[Vertex, Other]]) -> dict[Vertex, list[Other]]:
    edges: dict[Vertex, list[Other]] = {}
    for first, second in pairs:
        edges.setdefault(first, []).append(second)
    return edges


def components(vertices: Iterable[Vertex], pairs: Iterable[tuple[Vertex, Vertex]]) -> list[list[Vertex]]:
    """The connected sets among the vertices, in the vertices' order. Pairs that leave them are ignored."""
    order = {vertex: at for at, vertex in enumerate(vertices)}
    inside = [(first, second) for first, second in pairs if first in order and second in order]
    edges = adjacency([*inside, *(pair[::-1] for pair in inside)])
    found: list[list[Vertex]] = []
    seen: set[Vertex] = set()
    for vertex in order:
        if vertex not in edges:
            found.append([vertex])
        elif vertex not in seen:
            found.append(sorted(reachable([vertex], edges), key=order.__getitem__))
            seen.update(found[-1])
    return found


def linked_by_keys(vertices: Iterable[Vertex], keys: Sequence[tuple[Hashable, Vertex]]) -> list[list[Vertex]]:
    """The connected sets, where vertices that have a key in common are linked. The key None links nothing."""
    first = dict(reversed(keys))
    return components(vertices, [(vertex, first[key]) for key, vertex in keys if key is not None])
