"""Finds the question that a label belongs to. River gives no ids, only the row again.

A row that is unique finds its question at once. Rows that recur, or that a scaler has moved, are told apart by their
order. So this is the forward algorithm of a hidden Markov model, whose state is the index of the last label's
question. The next label may belong to the next question, keep the same lag, lie close by, or lie anywhere. The
probabilities of these four transitions are learned.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamkernl.river.questions import Question

# What `recognise` returns. NEXT is the question after the one that had the last label.
NEW, EQUALS_OTHER, EQUALS_NEXT, VERY_NEAR_NEXT, NEAR_NEXT = range(5)
CLOSE_BY = np.array([0.3, 0.2, 0.25, 0.15, 0.07, 0.03])  # the probability of a move by 0, 1, 2, ... questions
LEAST_TRANSITION = 1e-3
RATE = 1 / 32
EXACT = 1e12  # the likelihood of an equal row, where that of an unrelated one is about 1
LARGEST_SCORE = 3.0  # of one label, as a log likelihood ratio
ENOUGH_EVIDENCE = 8.0
SHORTEST_WINDOW = 64


class Alignment(NamedTuple):
    questions: tuple[Question, ...] = ()
    keys: np.ndarray = np.zeros(0)
    belief: np.ndarray = np.zeros(0)  # [question]: the probability that the last label was its own
    has_label: np.ndarray = np.zeros(0, bool)  # [question]: whether a label has had just this row
    uniqueness: float = 0.5  # the share of labels whose row equals one question only, which had no label yet
    transitions: np.ndarray = np.array([0.498, 0.498, 0.002, 0.002])  # next, same lag, close by, anywhere
    evidence: float = 0.0  # a running log likelihood ratio, that the labels belong to these questions at all
    matched: int = -1  # the index of the question that was last matched to a label
    is_found: bool = False  # whether the last label was matched
    longest_lag: float = 0.0  # in questions; it decays slowly

    @property
    def is_trusted(self) -> bool:
        return self.evidence > ENOUGH_EVIDENCE

    def extended(self, new: Sequence[Question], backlog: int) -> "Alignment":
        """With these questions added, and without those that are too old to get a label."""
        if not new:
            return self
        # Rows that never get a label swell the backlog, so the lags are the better guide once they are known.
        lag = min(backlog, 4 * self.longest_lag + len(new)) if self.is_trusted else backlog
        window = min(SHORTEST_WINDOW + 2 * int(max(lag, self.longest_lag)), new[-1].capacity())
        old = max(len(self.questions) + len(new) - window, 0)
        return self._replace(
            questions=(self.questions + tuple(new))[old:],
            keys=np.append(self.keys, [question.key for question in new])[old:],
            belief=np.append(self.belief, np.zeros(len(new)))[old:],
            has_label=np.append(self.has_label, np.zeros(len(new), bool))[old:],
            matched=max(self.matched - old, -1),
        )

    def after_label(self, key: float, asked: int, tolerance: float, is_repeat: bool) -> "Alignment":
        """One forward step, for a label of the row `key`, which came `asked` questions after the last label."""
        count = len(self.keys)
        if not count:
            return self._replace(is_found=False)
        distance = np.abs(self.keys - key)
        is_equal = distance == 0
        likelihood = (4 * tolerance / np.clip(distance, tolerance / 4, 1e6 * tolerance)) ** 2 + EXACT * is_equal
        priors = np.zeros((4, count))
        priors[0, 1:] = self.belief[:-1]
        priors[1, asked:] = self.belief[: max(count - asked, 0)]
        priors[2] = np.convolve(self.belief, CLOSE_BY)[:count]
        priors[3] = 1 / count
        prior, shares = self.transitions @ priors, self.transitions * (priors @ likelihood)
        total = float(shares.sum())
        belief = prior * likelihood / total
        best = int(belief.argmax())
        is_found = bool(distance[best] <= 2 * tolerance)

        evidence, uniqueness, has_label = self.evidence, self.uniqueness, self.has_label
        if not is_repeat:  # a repeated label fits its question as well as it did before, and that proves nothing
            is_unique = np.count_nonzero(is_equal) == 1 and not has_label[is_equal].any()
            uniqueness, has_label = uniqueness + 4 * RATE * (is_unique - uniqueness), has_label | is_equal
            score = math.log(total / _null_likelihood(prior, likelihood)) if is_found else -LARGEST_SCORE
            if is_unique and uniqueness > 0.8:  # the order says nothing where labels come shuffled, but this does
                score = max(score, 1.0)
            evidence += min(max(score, -LARGEST_SCORE), LARGEST_SCORE)
        return self._replace(
            belief=belief,
            has_label=has_label,
            uniqueness=uniqueness,
            transitions=np.maximum(self.transitions + RATE * (shares / total - self.transitions), LEAST_TRANSITION),
            evidence=min(max(evidence, 0.0), 4 * ENOUGH_EVIDENCE),
            matched=best if is_found else self.matched,
            is_found=is_found,
            longest_lag=max((count - 1 - best) * (is_found and evidence > ENOUGH_EVIDENCE), 0.999 * self.longest_lag),
        )

    def recognise(self, key: float, tolerance: float) -> tuple[int, Question | None]:
        """How far a row resembles one that was asked about before, and that question."""
        distance = abs(self.keys[self.matched + 1] - key) if self.matched + 1 < len(self.keys) else math.inf
        if distance > 0 and len(equal := np.flatnonzero(self.keys == key)):
            return EQUALS_OTHER, self.questions[equal[-1]]
        if distance > tolerance:
            return NEW, None
        resemblance = EQUALS_NEXT if distance == 0 else VERY_NEAR_NEXT if distance < tolerance / 16 else NEAR_NEXT
        return resemblance, self.questions[self.matched + 1]


def _null_likelihood(prior: np.ndarray, likelihood: np.ndarray) -> float:
    """The likelihood under a wrong alignment. Where rows vary slowly, any recent question fits fairly well."""
    at_random = (likelihood.sum() - likelihood.max()) / max(len(likelihood) - 1, 1)
    off_by_one = (prior[1:] @ likelihood[:-1] + prior[:-1] @ likelihood[1:]) / 2
    return float(max(at_random, off_by_one, likelihood[-1], 1.0))
