from itertools import count, islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamkernl import tasks
from streamkernl.continual import Chain, Cycle, Generated, Permuted, Recorded


def counting(name):
    """Its input says which stream it is and how far it has come."""
    return lambda: (([name, t], t) for t in count())


def test_a_cycle_resumes_each_part_where_it_stopped():
    stream = Cycle([counting(0), counting(1)], ticks=[3, 2])
    assert stream.take(9)[0].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [0, 3], [0, 4], [0, 5], [1, 2]]
    assert list(islice(stream.phases(), 3)) == [(0, 3, 0, True), (3, 5, 1, True), (5, 8, 0, True)]


def test_a_chain_ends_and_knows_which_tasks_return():
    first = counting(0)
    stream = Chain([first, counting(1), first], ticks=2).reseeded(3)
    assert stream.take(100)[0].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [0, 2], [0, 3]]
    assert list(stream.phases()) == [(0, 2, 0, True), (2, 4, 1, False), (4, 6, 0, False)]


def test_an_equal_part_goes_on_and_then_adds_its_own_rows():
    def recorded(first=0):
        return Recorded([[first], [1], [2]], [np.nan, 1, 2])

    stream = Chain([recorded(), recorded(9), recorded()], ticks=[2, 1, 4])
    assert [phase.task for phase in stream.phases()] == [0, 1, 0]
    assert stream.take(99)[0].ravel().tolist() == [0, 1, 9, 2, 0, 1, 2]


def test_a_blend_hands_over_gradually_and_skips_nothing():
    inputs, _ = Chain([counting(0), counting(1)], ticks=3000, blend=1000).take(9000)
    assert len(inputs) == 6000
    assert not inputs[:2000, 0].any()
    assert inputs[2000:3000, 0].reshape(10, -1).sum(axis=1).tolist() == list(range(5, 100, 10))
    assert inputs[3000:, 0].all()
    for name in (0, 1):
        assert (np.diff(inputs[inputs[:, 0] == name, 1]) == 1).all()


def test_a_short_part_ends_a_cycle_and_is_an_error_in_a_chain():
    parts = [Recorded(np.zeros((5, 2)), np.zeros(5)), counting(1)]
    assert len(Cycle(parts, 4).take(100)[0]) == 9
    with pytest.raises(ValueError, match=r"part 0 .* ended 1 ticks"):
        Chain(parts, 6).take(100)


def test_reseeding_draws_every_part_anew():
    stream = Cycle([tasks.DelayLine(seed=0), Permuted(tasks.DelayLine(seed=1), seed=2)], 10)
    assert stream.reseeded(0) == stream
    assert stream.settings == tasks.DelayLine().settings
    assert not np.isin(stream.reseeded(1).take(20)[0], stream.take(20)[0]).any()


def test_permuting_moves_columns_and_symbols_alike():
    (plain, targets), (moved, same) = tasks.DelayedRecall(5).take(9000), Permuted(tasks.DelayedRecall(5), 1).take(9000)
    assert_array_equal(targets, same)
    assert not np.array_equal(plain, moved)
    assert sorted(map(bytes, plain.T.copy())) == sorted(map(bytes, moved.T.copy()))
    assert_array_equal(Permuted(tasks.DelayedRecall(5, symbols=True), 1).take(9000)[0], moved.argmax(axis=1))


def test_a_generator_may_reuse_its_row_and_leave_labels_out():
    def pairs():
        row = np.zeros(1)
        for t in range(4):
            row[0] = t
            yield row, [t, None] if t % 2 else None

    inputs, targets = Generated(pairs).take(10)
    assert_array_equal(inputs.ravel(), range(4))
    assert_array_equal(targets, [[np.nan, np.nan], [1, np.nan], [np.nan, np.nan], [3, np.nan]])


def test_a_spent_generator_is_refused():
    stream = Chain([counting(0)()], 5)
    stream.take(5)
    with pytest.raises(ValueError, match="only once"):
        stream.take(5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain([tasks.AnBn(), tasks.Teacher()], 5), "do not fit one learner"),
        (lambda: Chain([tasks.AnBn()], [5, 5]), "1 parts and 2"),
        (lambda: Cycle([tasks.AnBn()], 5, blend=6), "blend"),
        (lambda: Cycle(tasks.AnBn(), 5), "list of streams"),
        (lambda: Recorded([1, 2], [1]), "2 rows"),
        (lambda: Permuted(Recorded([1, 2], [1, 2])).take(1), "row of inputs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
