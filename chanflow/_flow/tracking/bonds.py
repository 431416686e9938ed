"""Source items that count as done only together.

A result of ``aggregate`` is in its file as soon as any of its items is saved as done. If another
of them weren't, the next run would count that one again. The same goes for the lines of a batch.
"""

from collections.abc import Iterable

import attrs


@attrs.define(eq=False)
class _Bond:
    tags: set[int]
    unfinished: int


class Bonds:
    """An item waits for the others in its own bonds, and not for theirs, which might never end."""

    def __init__(self) -> None:
        self.of_tag: dict[int, tuple[_Bond, ...]] = {}

    def add(self, tags: Iterable[int]) -> None:
        bond, of_tag = _Bond(unique := set(tags), len(unique)), self.of_tag
        earlier = {tag: (*of_tag[tag], bond) for tag in unique & of_tag.keys()}
        of_tag.update(dict.fromkeys(unique, (bond,)))
        of_tag.update(earlier)

    def let_through(self, finished: list[int]) -> list[int]:
        done = []
        for tag in finished:
            if tag not in self.of_tag:
                done.append(tag)
            for bond in self.of_tag.get(tag, ()):
                bond.unfinished -= 1
                if not bond.unfinished:
                    done += self._dissolve(bond)
        return done

    def _dissolve(self, bond: _Bond) -> Iterable[int]:
        for tag in bond.tags:
            if len(bonds := self.of_tag.pop(tag)) == 1:
                yield tag
            else:
                self.of_tag[tag] = tuple(each for each in bonds if each is not bond)
