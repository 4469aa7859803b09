"""Lines of text from a file or a pipe, in blocks of whatever has arrived."""

import codecs
import io
from collections.abc import Callable, Iterator

BLOCK_BYTES = 1 << 18
LONGEST_ROW = 1 << 22  # characters


def line_blocks(read: Callable[[int], bytes], encoding: str) -> Iterator[list[str]]:
    """Yield the whole lines of each `read`, without waiting for more. Every line ends in a newline."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a text encoding that Python knows") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    count, unfinished, ended = 0, "", False
    while not ended:
        data = read(BLOCK_BYTES)
        ended = not data
        try:
            text = unfinished + decoder.decode(data, final=ended)
        except UnicodeError as error:
            line = count + 1 + data.count(b"\n", 0, getattr(error, "start", 0))
            raise ValueError(
                f"line {line} is not {encoding.removesuffix('-sig')} text; name the file's encoding, "
                "as in --encoding cp1252 or --encoding utf-16"
            ) from None
        whole, newline, unfinished = (text + "\n" if ended and text else text).rpartition("\n")
        if len(unfinished) > LONGEST_ROW:
            raise ValueError(f"line {count + 1} is longer than the limit of {LONGEST_ROW:,} characters")
        if lines := io.StringIO(whole + newline).readlines():
            count += len(lines)
            yield lines
