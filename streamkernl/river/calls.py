"""Running statistics of how an estimator is being called, since River does not say.

prompt       ask t, learn t                     any other question is a what-if, which gets no label
late         ask t, learn t - d                 `delay=`
asked again  ask t, ask t - d, learn t - d      a wrapper that scores its models, such as `EWARegressor`
resampled    ask t, learn t 0, 1 or more times  bagging
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamkernl.river.questions import Question

RATE = 1 / 32
NEARLY_ALWAYS = 0.9
NEAR = 0.25  # rows count as the same within this share of the mean distance from one to the next
LONG_BURST = 8
POSITIONS = 3  # questions after a label are told apart as the first, the second, and the rest


class CallPattern(NamedTuple):
    labels: int = 0  # not counting repeats
    changes: int = 0  # labels whose row differs from the one before; a constant row would match any question
    key: float = 0.0  # of the last label's row
    target: float = 0.0  # a number, or the index of a class
    mean_distance: float = 0.0  # from one label's row to the next
    latest_share: float = 0.5  # the share of labels that belong to the very latest question
    prompt_share: float = 1.0  # the share that belong to any other question since the label before
    repeat_share: float = 0.0  # the share that repeat the label before
    question_rate: float = 0.0  # new rows that are asked about, for each label
    is_repeat: bool = False
    backlogs: tuple[int, int] = (0, 0)  # questions without a label, if each row is asked about once, and if twice
    burst: int = 0  # the most consecutive questions since the backlog was empty
    # By resemblance and position, the share of questions that were followed at once by a label.
    followed: dict[tuple[int, int], float] = {}  # noqa: RUF012 - it is replaced, never changed

    @property
    def tolerance(self) -> float:
        return max(NEAR * self.mean_distance, 1e-290)

    @property
    def asks_before_label(self) -> bool:
        """Then the question just before a label may be a second one, and is no proof that the label is prompt."""
        return self.latest_share > NEARLY_ALWAYS

    @property
    def backlog(self) -> int:
        return self.backlogs[self.asks_before_label]

    @property
    def is_prompt(self) -> bool:
        return self.prompt_share > NEARLY_ALWAYS

    @property
    def is_resampled(self) -> bool:
        return self.asks_before_label and self.repeat_share > 0.1

    @property
    def is_idle(self) -> bool:
        """Whether there is no question that a later label could belong to."""
        return self.backlog == 0 and self.question_rate < 0.1

    @property
    def is_settled(self) -> bool:
        """Whether labels have long been prompt, so that one more such label would tell nothing."""
        return self.is_idle and self.latest_share > 0.99 and self.repeat_share < 0.01

    @property
    def looks_late(self) -> bool:
        """A delay shows in the counts alone: questions get ahead, and then come as often as labels."""
        if self.is_prompt or self.labels < LONG_BURST or self.backlog == 0 or self.question_rate < 0.5:
            return False
        # What-ifs and rows that bagging skips also pile up, though not all at once and then never again.
        was_one_burst = self.burst >= LONG_BURST and self.question_rate < 1.5
        return not self.asks_before_label or (was_one_burst and not self.is_resampled)

    def first_questions(self, asked: Sequence[Question]) -> Sequence[Question]:
        """The questions before the last label, less one that a wrapper asked only to score that label."""
        return asked[:-1] if self.asks_before_label else asked

    def is_asking_again(self, resemblance: int, position: int) -> bool:
        """Whether such a question is nearly always a wrapper's second one, just before the row's label."""
        return self.followed.get((resemblance, min(position, POSITIONS)), 0.0) > NEARLY_ALWAYS

    def after_label(self, key: float, target: float, asked: Sequence[Question]) -> "CallPattern":
        """The statistics after a label, given the questions that were asked since the one before."""
        distance = abs(key - self.key) if self.labels else 0.0
        is_repeat = not asked and self.labels > 0 and distance <= self.tolerance and target == self.target
        repeats = self.repeat_share + RATE * (is_repeat - self.repeat_share)
        if is_repeat:
            return self._replace(repeat_share=repeats, is_repeat=True)

        changes, latest, prompt, mean_distance = self.changes, self.latest_share, self.prompt_share, self.mean_distance
        if distance > 0:
            mean_distance += max(RATE, 1 / (changes + 1)) * (distance - mean_distance)
        tolerance = NEAR * mean_distance
        is_near = [abs(question.key - key) <= tolerance for question in asked]
        if distance > tolerance or not (is_near and is_near[-1]):
            changes += 1
            rate = max(RATE, 1 / (changes + 1))
            latest += rate * (any(is_near[-1:]) - latest)
            prompt += rate * (any(is_near[:-1] if latest > NEARLY_ALWAYS else is_near) - prompt)

        is_twice, count = latest > NEARLY_ALWAYS, len(asked)
        new_rows = min(max(count - is_twice, 0), 3)
        question_rate = self.question_rate + max(RATE, 1 / (self.labels + 1)) * (new_rows - self.question_rate)
        backlogs = max(self.backlogs[0] + count - 1, 0), max(self.backlogs[1] + count - 2, 0)
        burst = max(self.burst, count) if backlogs[is_twice] else 0
        followed = self.followed
        for position, question in enumerate(asked, 1):
            if question.resemblance:
                kind = question.resemblance, min(position, POSITIONS)
                share = followed.get(kind, 0.75)
                followed = followed | {kind: share + 4 * RATE * ((position == count) - share)}
        return CallPattern(
            self.labels + 1,
            changes,
            key,
            target,
            mean_distance,
            latest,
            prompt,
            repeats,
            question_rate,
            False,
            backlogs,
            burst,
            followed,
        )
