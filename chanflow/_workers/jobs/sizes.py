"""How many items may wait around a stage that pickles them, and so learns their size."""

_HELD_BYTES = 1 << 23  # by a default window or link
_SMALL = 1 << 10  # from here down, sizes make no difference


class Sizes:
    """Items and results count as large until a call has shown that they are not."""

    def __init__(self) -> None:
        self.most_items = self.most_results = 0

    def learn(self, item_bytes: int, result_bytes: int) -> bool:
        """Say whether the limits have changed."""
        before = self.most_items, self.most_results
        self.most_items = _next_limit(self.most_items, item_bytes)
        self.most_results = _next_limit(self.most_results, result_bytes)
        return before != (self.most_items, self.most_results)


def _next_limit(limit: int, size: int) -> int:
    """One small item among large ones must not open the gates, so a limit at most doubles."""
    fits = max(1, _HELD_BYTES // max(_SMALL, size))
    return min(fits, 2 * limit) if limit else fits
