"""Mixes the answers with and without memory, with a weight that gradient descent fits to their squared error."""

from typing import Any, NamedTuple

RATE = 0.05


class Blend(NamedTuple):
    weight: float = 1.0  # of the answer with memory
    variance: float = 0.0  # of the difference between the two answers, to normalize the gradient

    def mix(self, with_memory: Any, without: Any) -> Any:
        if isinstance(with_memory, dict):
            return {label: self.mix(probability, without.get(label, 0.0)) for label, probability in with_memory.items()}
        return self.weight * with_memory + (1 - self.weight) * without

    def updated(self, with_memory: Any, without: Any, target: float) -> "Blend":
        """`target` is a number, or the index of a class."""
        if isinstance(with_memory, dict):
            rows = [
                (with_memory[label], without.get(label, 0.0), float(k == target)) for k, label in enumerate(with_memory)
            ]
        else:
            rows = [(with_memory, without, target)]
        square = sum((first - second) * (first - second) for first, second, _ in rows)
        gradient = sum((self.mix(first, second) - truth) * (first - second) for first, second, truth in rows)
        variance = self.variance + RATE * (min(square, 100 * self.variance or square) - self.variance)
        if not 0 < variance < float("inf") or gradient != gradient:
            return self
        step = RATE * min(max(gradient / variance, -3.0), 3.0)  # clipped, so that an outlier does little
        return Blend(min(max(self.weight - step, 0.0), 1.0), variance)
