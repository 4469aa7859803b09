import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backend_bases import CloseEvent
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import streamkernl as sk
from streamkernl import continual, plots, tasks

matplotlib.use("agg")


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO())  # whatever was drawn must also render


def test_a_comparison_is_drawn_with_bands_and_switch_marks(ax):
    settings = {"_a": {"cell": sk.LSTM(4)}, r"$\nomath$": {"cell": sk.LSTM(5)}}
    result = continual.compare(settings, tasks.SwitchingTeacher(200), 512, seeds=2, progress=False)
    assert plots.learning_curves(result, ax, points=4) is ax
    first, _, *marks = ax.lines
    runs = [history.loss.means.reshape(4, -1).mean(axis=1) for history in result.histories["_a"].values()]
    assert_allclose(first.get_ydata(), np.mean(runs, axis=0))
    assert [mark.get_xdata()[0] for mark in marks] == [200, 400]
    assert len(ax.collections) == 2
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(settings)
    norms = [history.health[-1].weight_norm for history in result.histories["_a"].values()]
    assert plots.health(result, "weight_norm", Figure().subplots()).lines[0].get_ydata()[-1] == np.mean(norms)


def test_sparse_labels_and_runs_of_different_lengths_make_one_line(ax):
    sparse = np.where(np.arange(100) % 10 == 0, 1.0, np.nan)
    plots.learning_curves({"mixed": [sparse, np.full(5000, 3.0)]}, ax)
    assert set(ax.lines[0].get_ydata()) == {2, 3}


@pytest.mark.parametrize("losses", [[], [0.0, 0.0], [np.nan], np.ones(3_000_000, np.float32)], ids=len)
def test_any_losses_draw_as_few_points(losses):
    ax = plots.learning_curves(losses)
    assert len(ax.lines[0].get_xdata()) <= 400
    pyplot.close(ax.figure)


def test_a_short_last_bin_joins_the_one_before(ax):
    plots.learning_curves(np.arange(1.0, 18.0), ax, points=4)
    assert ax.lines[0].get_xydata().tolist() == [[3.5, 4.5], [12, 13]]


def test_a_long_series_keeps_its_spike(ax):
    actual = np.zeros(2_000_000)
    actual[[1_234_567, 1_234_568]] = 9, np.nan
    plots.predictions(actual, actual[:, None] * 0, actual - 1, actual + 1, ax, start=1000)
    ticks, values = ax.lines[0].get_data()
    assert len(ticks) <= 3000
    assert (values.max(), ticks[values.argmax()]) == (9, pytest.approx(1_235_567, abs=1400))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == 10


def test_every_time_scale_is_counted(ax):
    learner = sk.OnlineLearner(sk.LSTM(8), 1, 1, rule=sk.KeRNL())
    plots.time_scales({"learner": learner, "array": [5, 5, 5]}, ax)
    assert [patch.get_data().values.sum() for patch in ax.patches] == [16, 3]


def test_the_live_view_follows_the_stream_until_its_window_closes(ax):
    learner, seen = sk.OnlineLearner(sk.LSTM(4), 6, 1), []

    def ticks():
        for tick in learner.stream(tasks.Teacher()):
            seen.append(len(ax.lines[0].get_xdata()))
            if tick.t == 5:
                ax.figure.canvas.callbacks.process("close_event", CloseEvent("close_event", ax.figure.canvas))
            yield tick

    assert plots.live(ticks(), ax, every=0) is ax
    assert learner.t == 6
    assert seen[:2] == [0, 1]


def test_the_live_view_keeps_ticks_and_arrays_in_order_and_survives_ctrl_c(ax):
    def results():
        yield from (1.0, 2.0, np.array([3, np.nan]), 5.0)
        raise KeyboardInterrupt

    assert plots.live(results(), ax).lines[0].get_xydata().tolist() == [[0, 1], [1, 2], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.predictions([1, 2], [1]), "lengths differ"),
        (lambda: plots.predictions([1], [1], [1]), "both"),
        (lambda: plots.predictions([1], [[1, 2]]), "predicted"),
        (lambda: plots.time_scales([0.0]), "positive"),
        (lambda: plots.health({}, "tick"), "measure"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
