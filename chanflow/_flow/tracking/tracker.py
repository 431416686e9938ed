"""Which source items are done.

In a tracked flow, each item travels in an *envelope*: ``(item, tag)``. A tag is one of these:

- A source item's number, above 0. Sources take turns at the numbers, so each has its own.
- A *group*'s number, below 0. It stands for several tags, as a list from ``batch`` does.
- None, which stands for nothing.

Each envelope holds one reference to its tag, and a tag is done when the last is released. One
that is never released was not done.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Protocol

from trio.lowlevel import ParkingLot, enable_ki_protection

from .bonds import Bonds

type Tag = int | None
type Envelope = tuple[Any, Tag]


_tag_of = itemgetter(1)


class Ledger(Protocol):
    """What one source knows of the items that it has given out."""

    def settle(self, serials: list[int]) -> None:
        """These are done. The source's items have serials from 1."""


class _Loan(list[Tag]):
    """A group of one tag, which a branch has borrowed."""

    __slots__ = ("borrower",)
    borrower: object


class Tracker:
    """
    Attributes:
        done: Source items that their ledgers don't know of yet.
        news: Woken when there is something to acknowledge or to save.
        watchers: Are given the tags that are done, when the ledgers are.
    """

    def __init__(self, sources: int) -> None:
        self.done: list[int] = []
        self.news = ParkingLot()
        self.watchers: list[Callable[[list[int]], None]] = []
        self.is_stopping = self.is_closed = False
        self._sources = sources
        self._ledgers: list[Ledger] = []
        self._bonds = Bonds()
        self._extra: dict[int, int] = {}  # references beyond the first
        self._groups: dict[int, list[Tag]] = {}
        self._group_numbers = itertools.count(-1, -1)

    def add(self, ledger: Ledger) -> Iterator[int]:
        """Return the tags for its items."""
        self._ledgers.append(ledger)
        return itertools.count(self._sources + len(self._ledgers) - 1, self._sources)

    @enable_ki_protection
    def retain(self, tag: Tag, count: int = 1) -> None:
        if tag is not None and count:
            self._extra[tag] = self._extra.get(tag, 0) + count

    @enable_ki_protection
    def retain_all(self, envelopes: list[Envelope], count: int) -> None:
        extra = self._extra
        for _, tag in envelopes if count else ():
            if tag is not None:
                extra[tag] = extra.get(tag, 0) + count

    @enable_ki_protection
    def group(self, tags: list[Tag]) -> Tag:
        """The group takes over a reference to each."""
        number = next(self._group_numbers)
        self._groups[number] = tags
        return number

    @enable_ki_protection
    def bond(self, tags: Iterable[Tag]) -> None:
        self._bonds.add(filter(None, itertools.chain.from_iterable(map(self.members, tags))))

    def may_part(self, tag: Tag) -> bool:
        """Whether it is a group whose members could be done at different times."""
        if tag is None or tag > 0:
            return False
        return any(each in self._extra or self.may_part(each) for each in self._groups[tag])

    @property
    def has_groups(self) -> bool:
        return bool(self._groups)

    def members(self, tag: Tag) -> Iterator[Tag]:
        """What a tag stands for, with no groups."""
        if tag is None or tag > 0:
            yield tag
        else:
            for member in self._groups[tag]:
                if member is not None and member < 0:
                    yield from self.members(member)
                else:
                    yield member

    @enable_ki_protection
    def release(self, tag: Tag) -> None:
        if tag is None:
            return
        if tag in self._extra:
            if left := self._extra.pop(tag) - 1:
                self._extra[tag] = left
        elif tag < 0:
            for member in self._groups.pop(tag):
                self.release(member)
        else:
            if not self.done:
                self.news.unpark_all()
            self.done.append(tag)

    @enable_ki_protection
    def pass_the_end(self, envelopes: Sequence[Envelope]) -> None:
        if self._extra or self._groups or len(envelopes) < 2:
            for envelope in envelopes:
                self.release(envelope[1])
        else:
            self.news.unpark_all()
            self.done += filter(None, map(_tag_of, envelopes))

    @enable_ki_protection
    def lend(self, envelopes: list[Envelope], borrower: object) -> list[Envelope]:
        """Wrap their tags, so that `forgive` can find those that are never released."""
        loans = [_Loan([tag]) for _, tag in envelopes]
        for loan in loans:
            loan.borrower = borrower
        return [(each[0], self.group(loan)) for each, loan in zip(envelopes, loans, strict=True)]

    @enable_ki_protection
    def repay(self, envelopes: list[Envelope], borrower: object) -> list[Envelope]:
        """Give a borrower's results tags that don't depend on its loans."""

        def unwrapped(tag: Tag) -> Tag:
            if tag is not None and tag < 0:
                members = self._groups[tag]
                if getattr(members, "borrower", None) is not borrower:
                    return self.group(list(map(unwrapped, members)))
                (tag,) = members
            self.retain(tag)
            return tag

        repaid = [(item, unwrapped(tag)) for item, tag in envelopes]
        self.pass_the_end(envelopes)
        return repaid

    @enable_ki_protection
    def forgive(self, borrower: object) -> None:
        """Its loans stay, empty, in case a stage that is being cancelled still releases one."""
        for members in list(self._groups.values()):
            if getattr(members, "borrower", None) is borrower:
                self.release(members.pop())

    def can_give_back(self, tag: Tag) -> bool:
        """Whether its source will offer it again."""
        return None not in self.members(tag)

    @enable_ki_protection
    def tell_ledgers(self) -> None:
        done, self.done, sources = self.done, [], self._sources
        if self._bonds.of_tag:
            done = self._bonds.let_through(done)
        if not done:
            return
        for watcher in self.watchers:
            watcher(done)
        if sources == 1:
            self._ledgers[0].settle(done)
        else:
            for index, ledger in enumerate(self._ledgers):
                ledger.settle([tag // sources for tag in done if tag % sources == index])
