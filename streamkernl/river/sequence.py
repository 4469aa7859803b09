"""Turns River's questions and labels into the sequence of rows that a recurrent model needs.

While labels are prompt, they are the sequence, and asking changes nothing. Where they are late or resampled, the
questions are. Answers then come from a state that follows the questions, and each label is learned after the rows
that preceded its question. A model without memory runs alongside, and takes over as far as its answers are better,
or wholly where late labels cannot be matched to their questions.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from streamkernl.atomic import complete
from streamkernl.models.blocks.columns import Features
from streamkernl.models.predictor.memoryless import MemorylessPredictor
from streamkernl.models.predictor.predictor import Predictor
from streamkernl.river.alignment import EQUALS_OTHER, Alignment
from streamkernl.river.blend import Blend
from streamkernl.river.calls import CallPattern
from streamkernl.river.questions import MOST_QUESTIONS, Question, fingerprint

PROMPT, RESAMPLED, LATE, UNMATCHED = range(4)
CONTEXT = 8  # rows that are run before a label that does not follow on from the last one


class SequencerState(NamedTuple):
    """All that a label changes, apart from the models."""

    mode: int = PROMPT
    calls: CallPattern = CallPattern()
    alignment: Alignment = Alignment()
    blend: Blend = Blend()
    memoryless: MemorylessPredictor | None = None
    lookahead: np.ndarray | None = None  # the recurrent state after the questions so far; None once labels catch up
    recent: tuple[Features, ...] = ()  # the last rows that were learned, while they are resampled


class Sequencer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._state = SequencerState()
        self._asked: deque[Question] = deque(maxlen=MOST_QUESTIONS)  # since the last label
        # While labels stay prompt, the last one is only kept, and its statistics are worked out when that ends.
        self._last_prompt: tuple[Question, object] | None = None

    def ask(self, features: Features) -> Any:
        predictor = self.predictor
        mode, calls, alignment, blend, memoryless, state, _ = self._state
        if memoryless is None or mode == UNMATCHED:
            answer = (memoryless or predictor).predict(features)
            self._keep(Question(dict(features)))
            return answer

        with_memory, state = predictor.predict_from(self._asked[-1].state if self._asked else state, features)
        answers = with_memory, memoryless.predict(features)
        question, answer = Question(dict(features), state, answers), blend.mix(*answers)
        if mode == LATE and calls.asks_before_label:
            question.resemblance, first = alignment.recognise(question.key, calls.tolerance)
            if first is not None and calls.is_asking_again(question.resemblance, len(self._asked) + 1):
                # The lookahead is past this row. The next label's row is answered anew, and any other as before.
                if question.resemblance != EQUALS_OTHER:
                    answer = predictor.predict(features)
                elif first.answers is not None:
                    answer = blend.mix(*first.answers)
        self._keep(question)
        return answer

    def learn(self, features: Features, target: object) -> None:
        asked = self._asked
        is_prompt = len(asked) == 1 and (self._last_prompt or self._state.calls.is_settled)
        # The fast path keeps the target, so it cannot take an array that the caller may overwrite.
        if is_prompt and asked[0].is_about(features) and not isinstance(target, np.ndarray):
            self._learn_prompt(asked[0], features, target)
        else:
            self._learn_any(list(asked), features, target)

    def _learn_prompt(self, question: Question, features: Features, target: object) -> None:
        """The usual case, which must stay fast."""
        t = self.predictor.t
        try:
            self.predictor.step(features, target)
            self._note_prompt(question, target)
        except BaseException:
            if self.predictor.t != t:  # an interrupt came after the row was learned
                complete(self._note_prompt, question, target)
            raise

    def _note_prompt(self, question: Question, target: object) -> None:
        if self._last_prompt is None:
            self._state = SequencerState(PROMPT, self._state.calls)
        self._last_prompt = question, target
        self._asked.clear()

    def _learn_any(self, asked: list[Question], features: Features, target: object) -> None:
        predictor, calls = self.predictor, self._state.calls
        code, was_idle = predictor.check(features, target), calls.is_idle
        if self._last_prompt:
            question, last_target = self._last_prompt
            calls = calls._replace(key=question.key, target=predictor.check({}, last_target))
        calls = calls.after_label(fingerprint(features), code, asked)
        context: list[Features] = []
        after = SequencerState(PROMPT, calls)
        if not (was_idle and calls.is_idle) or calls.is_resampled:
            context, after = self._plan(calls, asked, features, code)
        predictor.compile()  # not inside `complete`, where Ctrl-C would wait for the compiler
        ticks = predictor.t, after.memoryless.t if after.memoryless else 0
        complete(self._apply, ticks, context, features, target, after)

    def _keep(self, question: Question) -> None:
        capacity = question.capacity() if self._asked else MOST_QUESTIONS
        if len(self._asked) > capacity or (len(self._asked) == capacity != self._asked.maxlen):
            self._asked = deque([*self._asked, question], capacity)
        else:
            self._asked.append(question)

    def _plan(
        self, calls: CallPattern, asked: list[Question], features: Features, code: float
    ) -> tuple[list[Features], SequencerState]:
        """The rows to run before this label's, and the state after it. This changes nothing."""
        before, new = self._state, calls.first_questions(asked)
        alignment = before.alignment
        if calls.asks_before_label != before.calls.asks_before_label:
            alignment = alignment._replace(evidence=0.0)  # it was gathered on another choice of questions
        alignment = alignment.extended(new, calls.backlog)
        last = alignment.matched
        alignment = alignment.after_label(calls.key, len(new), calls.tolerance, calls.is_repeat)
        mode = _mode(calls, alignment)
        if mode == PROMPT:
            return [], SequencerState(PROMPT, calls, alignment)

        question, state = None, None
        context: list[Features] = []
        recent: tuple[Features, ...] = ()
        if mode == RESAMPLED and calls.is_repeat:
            context, recent = list(before.recent[:-1]), before.recent
        elif mode == RESAMPLED:
            question, context = asked[-1] if asked else None, [skipped.features for skipped in new[-CONTEXT:]]
            recent = (*before.recent, *context, dict(features))[-CONTEXT - 1 :]
        elif mode == LATE:
            matched, questions = alignment.matched, alignment.questions
            if alignment.is_found:
                first = max(matched - CONTEXT, last + 1 if matched > last else 0)
                question, context = questions[matched], [earlier.features for earlier in questions[first:matched]]
            if not alignment.is_found or matched < len(questions) - 1:  # or else the labels have caught up
                state = new[-1].state if new else before.lookahead
        blend = before.blend
        if question is not None and question.answers is not None and not calls.is_repeat and code == code:
            blend = blend.updated(*question.answers, code)
        memoryless = before.memoryless or MemorylessPredictor.like(self.predictor)
        return context, SequencerState(mode, calls, alignment, blend, memoryless, state, recent)

    def _apply(
        self, ticks: tuple[int, int], context: list[Features], features: Features, target: object, after: SequencerState
    ) -> None:
        """It is safe to repeat, since each model's count of ticks shows how far it came."""
        done = self.predictor.t - ticks[0]
        for row in context[done:]:
            self.predictor.advance(row)
        if done <= len(context):
            self.predictor.step(features, target)
        if after.memoryless is not None and after.memoryless.t == ticks[1]:
            after.memoryless.step(features, target)
        self._state, self._asked, self._last_prompt = after, deque(maxlen=MOST_QUESTIONS), None


def _mode(calls: CallPattern, alignment: Alignment) -> int:
    # Resampled labels leave their skipped rows behind as questions, which slowly varying rows could seem to match.
    if alignment.is_trusted and not calls.is_prompt and (calls.backlog > 0 or not calls.is_resampled):
        return LATE
    if calls.looks_late:
        return UNMATCHED
    return RESAMPLED if calls.is_resampled else PROMPT
