"""The textbook optimizers, behind the guard against outliers."""

import numpy as np

import streamkernl as sk


class Optimizer:
    usual_square, counted, presence = 0, 0, 1

    def __init__(self, settings, bias_columns):
        self.settings, self.bias_columns, self.t, self.means, self.squares = settings, bias_columns, 0, {}, {}

    def note(self, x, prediction, y):
        pass

    def adapt(self, rate):
        return rate, self.settings.weight_decay

    def shares(self, k, w):
        return 1

    def step(self, parameters, gradients, norm=None):
        o = self.settings
        self.t += 1
        rate = o.rate / (1 + o.decay * np.sqrt(self.t))
        norm = np.sqrt(sum((g**2).sum() for g in gradients)) if norm is None else norm
        limit = 100 * np.sqrt(max(self.usual_square, 1))
        self.usual_square += 1e-3 * (min(norm, limit) ** 2 - self.usual_square)
        scale = (limit / max(norm, limit)) ** 2
        scale = o.clip / norm if o.clip and scale * norm > o.clip else scale
        rate, weight_decay = self.adapt(rate)
        self.counted += (1 - getattr(o, "smoothing", 0)) * (self.presence - self.counted)  # 1 - smoothing^t, as a rule
        for k, (w, g) in enumerate(zip(parameters, gradients, strict=True)):
            direction = self.direction(k, scale * g)
            decays = np.arange(w.shape[1]) != self.bias_columns[k]
            w -= rate * (self.shares(k, w) * direction + weight_decay * w * decays)

    def direction(self, k, g):
        o = self.settings
        if isinstance(o, sk.SGD):
            self.means[k] = o.momentum * self.means.get(k, 0) + g
            return self.means[k]
        square = self.squares[k] = o.smoothing * self.squares.get(k, 0) + (1 - o.smoothing) * g**2
        if isinstance(o, sk.Adam):
            self.means[k] = o.momentum * self.means.get(k, 0) + (1 - o.momentum) * g
            g, square = self.means[k] / (1 - o.momentum**self.t), square / self.counted
        return g / np.sqrt(square + o.epsilon**2)


class Plastic(Optimizer):
    centre = labels = error = variance = usual_variance = usual_unexplained = log_energy = 0
    bound, pending = 1e12, ()

    def note(self, x, prediction, y):
        truth = np.eye(len(prediction))[int(y)] if np.ndim(y) == 0 else y
        miss, deviation = np.nan_to_num(np.clip([prediction - truth, truth - self.centre], -self.bound, self.bound))
        self.labels += 1
        self.energy = self.energy if self.pending else x @ x
        self.centre = self.centre + deviation / min(self.labels, 200)
        self.pending = (*self.pending, (miss @ miss, deviation @ deviation))

    def adapt(self, rate):
        o, (error, variance), self.pending = self.settings, np.mean(self.pending, axis=0), ()
        recent, usual = min(self.t, o.span), min(self.t, 16 * o.span)
        self.error += (error - self.error) / recent
        self.variance += (variance - self.variance) / recent
        self.bound = np.sqrt(10 * max(self.variance, self.usual_variance))
        yardstick = max(self.variance, 1e-2 * self.usual_variance)
        unexplained = min(self.error / yardstick, 1)
        if self.variance > 1e-8 * self.usual_variance:
            self.usual_unexplained += (unexplained - self.usual_unexplained) / usual
            self.usual_variance += (self.variance - self.usual_variance) / usual
            self.log_energy += (np.log1p(self.energy) - self.log_energy) / usual
        self.presence = max(self.variance / yardstick, unexplained, 1e-4)
        surprise = max(unexplained - self.usual_unexplained - 0.03, 0) * min(self.variance / self.usual_variance, 1)
        return rate * max(np.sqrt(unexplained), 0.05 * self.variance / yardstick), o.weight_decay + o.renewal * surprise

    def shares(self, k, w):
        """The columns are [units, 1, inputs]. Only the inputs of the first layer are not units."""
        units, inputs = self.bias_columns[k], w.shape[1] - self.bias_columns[k] - 1
        return np.sqrt(
            8 / np.maximum([units] * units + [1] + [inputs if k else np.exp(self.log_energy) / 2] * inputs, 8)
        )
