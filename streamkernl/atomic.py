"""Changes that an interrupt cannot leave half made.

Ctrl-C can raise between any two lines of Python, though never inside compiled code. So a method first works out
its change without touching the model, and then applies it in one assignment, one compiled call, or `complete`.
"""

import contextlib
from collections.abc import Callable
from typing import Any

RETRIES = 8  # someone who keeps pressing Ctrl-C does get out


def complete(apply: Callable[..., Any], *arguments: Any) -> None:
    """Call `apply`. If it is interrupted, call it again before the interrupt goes on.

    So it must be safe to repeat from the start: it assigns values that were worked out beforehand.
    """
    try:
        apply(*arguments)
    except BaseException:
        for _ in range(RETRIES):
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                apply(*arguments)
                break
        raise
