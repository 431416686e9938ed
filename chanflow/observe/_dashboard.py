"""A live table on a terminal, or a line now and then elsewhere."""

import sys
from collections.abc import AsyncGenerator
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import TextIO, cast

import trio
lazy from rich.console import Console
lazy from rich.live import Live

from .._base.checks import check_optional, check_period
from .._base.contexts import async_context
from ._extras import require
from ._rows import Subjects, Watchable
from ._ticking import ticking
lazy from ._views import Prints, View

_LIVE_INTERVAL = 0.5
_PLAIN_INTERVAL = 10.0


@async_context
async def dashboard(
    *subjects: Watchable,
    interval: float | None = None,
    console: Console | None = None,
    **named: Watchable,
) -> AsyncGenerator[None]:
    """Show the subjects on standard error while the block lasts. Needs the "dashboard" extra.

    Args:
        *subjects: Runs, chain ends, broadcasts, pools and services.
        interval: Seconds between updates: by default 0.5 on a terminal, and 10 elsewhere.
        console: A rich console to use in place of standard error.
        **named: More subjects, under names of your choice.
    """
    require("rich", "dashboard")
    check_optional(check_period, interval=interval)
    view = View(Subjects(subjects, named), trio.current_time)
    output = console or Console(stderr=True)
    if not output.is_terminal or output.is_dumb_terminal:

        def print_line() -> None:
            output.out(view.line(), highlight=False)

        async with ticking(print_line, interval or _PLAIN_INTERVAL, "dashboard"):
            yield
        return
    live = Live(console=output, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    with live, ExitStack() as redirects:
        # Prints go above the table, unless they are meant for a file or a pipe.
        for redirect, file in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            if redirect is redirect_stderr or file.isatty():
                redirects.callback((prints := Prints(output, file)).flush)
                redirects.enter_context(redirect(cast(TextIO, prints)))
        try:
            async with ticking(
                lambda: live.update(view.table(), refresh=True),
                interval or _LIVE_INTERVAL,
                "dashboard",
            ):
                yield
        finally:
            live.update(view.table(overall=True))
