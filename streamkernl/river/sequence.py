"""Turns River's questions and labels into the sequence of rows that a recurrent model needs.

While labels are prompt, they are the sequence, and asking changes nothing. Where they are late or resampled, the
questions are. Answers then come from a state that follows the questions, and each label is learned after the rows
that preceded its question. A model without memory runs alongside, and takes over as far as its answers are better,
or wholly where late labels cannot be matched to their questions.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamkernl.atomic import complete
from streamkernl.models.predictor.memoryless import MemorylessPredictor
from streamkernl.models.predictor.predictor import Predictor
from streamkernl.river.alignment import EQUALS_OTHER, NEW, Alignment
from streamkernl.river.blend import Blend
from streamkernl.river.calls import Calls
from streamkernl.river.questions import MOST_QUESTIONS, Question, fingerprint

PROMPT, RESAMPLED, LATE, UNMATCHED = range(4)
CONTEXT = 8  # rows that are run before a label that does not follow on from the last one
Row = Mapping[str, Any]


class Standing(NamedTuple):
    """All that a label changes, apart from the models."""

    mode: int = PROMPT
    calls: Calls = Calls()
    alignment: Alignment = Alignment()
    blend: Blend = Blend()
    memoryless: MemorylessPredictor | None = None
    state: np.ndarray | None = None  # after the last question before the label; None is the predictor's own
    recent: tuple[Row, ...] = ()  # the last rows that were learned, while they are resampled


class Sequencer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._standing = Standing()
        self._asked: deque[Question] = deque(maxlen=MOST_QUESTIONS)  # since the last label

    def ask(self, features: Row) -> Any:
        predictor = self.predictor
        mode, calls, alignment, blend, memoryless, state, _ = self._standing
        if memoryless is None or mode == UNMATCHED:
            answer = (memoryless or predictor).predict(features)
            self._keep(Question(dict(features), fingerprint(features), None, None, NEW))
            return answer

        with_memory, state = predictor._predict_after(self._asked[-1].state if self._asked else state, features)
        answers, key, resemblance = (with_memory, memoryless.predict(features)), fingerprint(features), NEW
        answer = blend.mix(*answers)
        if mode == LATE and calls.asks_before_label:
            resemblance, first = alignment.recognise(key, calls.tolerance)
            if first is not None and calls.is_asking_again(resemblance, len(self._asked) + 1):
                # The state has moved on since this row, so it is answered in its own place.
                if resemblance != EQUALS_OTHER:
                    answer = predictor.predict(features)
                elif first.answers is not None:
                    answer = blend.mix(*first.answers)
        self._keep(Question(dict(features), key, state, answers, resemblance))
        return answer

    def learn(self, features: Row, target: Any) -> None:
        predictor, calls, asked = self.predictor, self._standing.calls, list(self._asked)
        context: list[Row] = []
        if calls.is_settled and len(asked) == 1 and asked[0].is_about(features):  # the usual case, kept quick
            code = predictor._encode_target(target)[0]
            after = Standing(PROMPT, calls._replace(key=asked[0].key, target=code))
        else:
            code, was_idle = predictor._check_step(features, target), calls.is_idle
            calls = calls.labelled(fingerprint(features), code, asked)
            after = Standing(PROMPT, calls)
            if not (was_idle and calls.is_idle) or calls.is_resampled:
                context, after = self._plan(calls, asked, features, code)
        predictor._compile()
        ticks = predictor.t, after.memoryless.t if after.memoryless else 0
        complete(self._apply, ticks, context, features, target, after)

    def _keep(self, question: Question) -> None:
        capacity = question.capacity()
        if len(self._asked) > capacity or (len(self._asked) == capacity != self._asked.maxlen):
            self._asked = deque([*self._asked, question], capacity)
        else:
            self._asked.append(question)

    def _plan(self, calls: Calls, asked: list[Question], features: Row, code: float) -> tuple[list[Row], Standing]:
        """The rows to run before this label's, and how things then stand. This changes nothing."""
        before, new = self._standing, calls.first_questions(asked)
        alignment = before.alignment
        if calls.asks_before_label != before.calls.asks_before_label:
            alignment = alignment._replace(evidence=0.0)  # it was gathered on another choice of questions
        alignment = alignment.extended(new, calls.backlog)
        last = alignment.place
        alignment = alignment.labelled(calls.key, len(new), calls.tolerance, calls.is_repeat)
        mode = _mode(calls, alignment)
        if mode == PROMPT:
            return [], Standing(PROMPT, calls, alignment)

        question, state = None, None
        context: list[Row] = []
        recent: tuple[Row, ...] = ()
        if mode == RESAMPLED and calls.is_repeat:
            context, recent = list(before.recent[:-1]), before.recent
        elif mode == RESAMPLED:
            question, context = asked[-1] if asked else None, [skipped.features for skipped in new[-CONTEXT:]]
            recent = (*before.recent, *context, dict(features))[-CONTEXT - 1 :]
        elif mode == LATE:
            place, questions = alignment.place, alignment.questions
            if alignment.is_found:
                first = max(place - CONTEXT, last + 1 if place > last else 0)
                question, context = questions[place], [earlier.features for earlier in questions[first:place]]
            if not alignment.is_found or place < len(questions) - 1:  # or else the labels have caught up
                state = new[-1].state if new else before.state
        blend = before.blend
        if question is not None and question.answers is not None and not calls.is_repeat and code == code:
            blend = blend.scored(*question.answers, code)
        memoryless = before.memoryless or MemorylessPredictor.like(self.predictor)
        return context, Standing(mode, calls, alignment, blend, memoryless, state, recent)

    def _apply(self, ticks: tuple[int, int], context: list[Row], features: Row, target: Any, after: Standing) -> None:
        """It is safe to repeat, since each model's count of ticks shows how far it came."""
        done = self.predictor.t - ticks[0]
        for row in context[done:]:
            self.predictor._advance(row)
        if done <= len(context):
            self.predictor.step(features, target)
        if after.memoryless is not None and after.memoryless.t == ticks[1]:
            after.memoryless.step(features, target)
        self._standing, self._asked = after, deque(maxlen=MOST_QUESTIONS)


def _mode(calls: Calls, alignment: Alignment) -> int:
    # Resampled labels leave their skipped rows behind as questions, which slowly varying rows could seem to match.
    if alignment.is_trusted and not calls.is_prompt and (calls.backlog > 0 or not calls.is_resampled):
        return LATE
    if calls.looks_late:
        return UNMATCHED
    return RESAMPLED if calls.is_resampled else PROMPT
