"""Changes that an interrupt cannot leave half made.

Ctrl-C can raise between any two lines of Python, though never inside compiled code. So a method first works out
its change without touching the model, and then applies it in one assignment, one compiled call, or `complete`.
"""

from collections.abc import Callable
from typing import Any


def complete(apply: Callable[..., Any], *arguments: Any) -> None:
    """Call `apply`. If it is interrupted, call it again before the interrupt goes on.

    So it must be safe to repeat from the start: it assigns values that were worked out beforehand.
    """
    try:
        apply(*arguments)
    except BaseException as first:
        while True:
            try:
                apply(*arguments)
            except (KeyboardInterrupt, SystemExit):
                continue
            raise first
