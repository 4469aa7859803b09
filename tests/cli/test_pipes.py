"""The result does not depend on how the bytes arrive, and a live pipe waits only where it must."""

import os
import re
import select
import sys
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import streamkernl as sk
from streamkernl.cli import main
from tests.cli.commands import run

CELLS = st.sampled_from(
    [
        [b"0", b"1"],
        [b"0", b"0", b"0", b"2.5", b""],
        [b"a", b"b", b"7", b"None", b""],
        [b"3", b"4.25", b"5", b"oops"],
        [b"12", b"1.234", b'"1,234"', b'"0,5"', b"0.5"],
        [b"1.234", b"2.345", b"6"],
        [b"6", b"6", b"6", b"6", b'"two\nlines"', b'"', b"6,6;6", "é".encode(), b"\xff"],
    ]
)
BACKWARDS = b"".join(b"2024-01-%02d,1,u,2\n" % day for day in range(28, 9, -1))
OPTIONS = [
    "learn - --target y",
    "learn - --target y --skip-bad-cells",
    "forecast - --target y --features a b",
    "forecast - --target y --known a --by b --skip-bad-cells",
]


@st.composite
def tables(draw):
    pools, days = [draw(CELLS) for _ in range(3)], range(1, 29)[:: draw(st.sampled_from([1, 1, -1]))]
    rows = [
        [b"2024-01-%02d" % day, *(draw(st.sampled_from(pool)) for pool in pools)]
        for day in days[: draw(st.integers(0, 28))]
    ]
    separator, ending = draw(st.sampled_from([b",", b";", b"\t"])), draw(st.sampled_from([b"\n", b"\r\n"]))
    return ending.join(map(separator.join, [[b"when", b"a", b"b", b"y"], *rows]))


@settings(max_examples=250)
@given(data=tables(), options=st.sampled_from(OPTIONS), cuts=st.sets(st.integers(1, 700), max_size=30))
@example(data=b"a,y\n7,1.5\nb,2\nc,3\n", options=OPTIONS[0], cuts=set())
@example(data=b"a,y\n" + b"".join(b"%d,1.5\n" % row for row in range(19)), options=OPTIONS[0], cuts=set())
@example(data=b"when,a,y\n2024-01-01,0,6\n2024-01-02,0,6,6\n", options=OPTIONS[1], cuts=set())
@example(data=b"when,a,b,y\n" + BACKWARDS.replace(b"27,1,u,2", b"27,1,u,x"), options=OPTIONS[3], cuts=set())
def test_the_same_bytes_give_the_same_result_however_they_are_cut(data, options, cuts, tmp_path_factory):
    def result(reads):
        saved = tmp_path_factory.mktemp("cut") / "saved"
        found = run(*options.split(), "--checkpoint", saved, stdin=filter(None, reads))
        notes = sk.load(saved).notes if saved.exists() else None
        return found.status, found.out, re.sub(r"in \S+ s", "", found.err), notes

    whole = result([data])
    assert result(data.splitlines(keepends=True)) == whole
    assert result(data[start:stop] for start, stop in pairwise([0, *sorted(cuts), None])) == whole


@pytest.mark.parametrize("command", ["forecast - --target y --known a", "learn - --target y"])
@pytest.mark.parametrize(
    ("cells", "same_as", "options"),
    [
        (["7", *"bc" * 60], ["7", *"bc" * 60], ["--categorical", "a"]),
        (["oops", *"123" * 40], ["", *"123" * 40], []),
    ],
)
def test_an_odd_first_value_does_not_decide_a_features_kind(command, cells, same_as, options):
    def answer(cells, *options):
        lines = [b"a,y\n", *(f"{cell},{row % 5}.5\n".encode() for row, cell in enumerate(cells))]
        return run(*command.split(), "--skip-bad-cells", *options, stdin=lines)

    found, expected = answer(cells), answer(same_as, *options)
    assert (found.status, len(found.rows), found.out) == (0, len(cells), expected.out)


def test_a_first_word_among_numbers_is_reported_and_not_saved(tmp_path):
    lines = [b"a,y\n", b"oops,1.5\n", *[b"3,2.5\n"] * 60]
    result = run("learn", "-", "--target", "y", "--checkpoint", tmp_path / "saved", stdin=lines)
    assert result.status == 1 and "line 2, column 1 (a): 'oops' is not a number" in result.err
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("options", "label", "held"),
    [
        ("forecast - --target y --features a b c", "{}", 0),
        ("learn - --target y", "{}.125", 0),
        ("learn - --target y", "class {}", 0),
        ("learn - --target y --task classification", "{}", 0),
        ("learn - --target y", "{}", 49),
    ],
)
def test_a_live_row_is_answered_before_the_next_is_read(options, label, held):
    answered = []

    def lines():
        yield b"a,b,c,y\n"
        for row in range(60):
            yield f"21.375,shop,{'' if row < 9 else row},{label.format(row % 2)}\n".encode()
            answered.append(len(sys.stdout.getvalue().splitlines()[1:]))

    assert run(*options.split(), stdin=lines()).status == 0
    assert answered == [0] * held + list(range(held + 1, 61))


@pytest.mark.skipif(os.name != "posix", reason="it needs a pipe that does not block")
@pytest.mark.parametrize("command", ["forecast -", "text - --units 16 --sample 0"])
def test_a_pause_on_input_that_does_not_block_is_not_its_end(command, tmp_path, monkeypatch):
    source, sink = os.pipe()
    os.set_blocking(source, False)
    os.write(sink, b"y\n1\n12")

    def write_the_rest_then_wait(*arguments, wait=select.select):
        os.write(sink, b"34\n5\n")
        os.close(sink)
        monkeypatch.setattr(select, "select", wait)  # the end of the input is waited for too
        return wait(*arguments)

    monkeypatch.setattr(select, "select", write_the_rest_then_wait)
    with open(source) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main([*command.split(), "--checkpoint", str(tmp_path / "saved")]) == 0
        assert not os.get_blocking(source)
    assert sk.load(tmp_path / "saved").t == (11 if command.startswith("text") else 3)
