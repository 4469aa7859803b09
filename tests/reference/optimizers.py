"""The textbook optimizers, behind the guard against outliers."""

import numpy as np

import streamkernl as sk


class Optimizer:
    usual_square = 0

    def __init__(self, settings, bias_columns):
        self.settings, self.bias_columns, self.t, self.means, self.squares = settings, bias_columns, 0, {}, {}

    def step(self, parameters, gradients, norm=None):
        o = self.settings
        self.t += 1
        rate = o.rate / (1 + o.decay * np.sqrt(self.t))
        norm = np.sqrt(sum((g**2).sum() for g in gradients)) if norm is None else norm
        limit = 100 * np.sqrt(max(self.usual_square, 1))
        self.usual_square += 1e-3 * (min(norm, limit) ** 2 - self.usual_square)
        scale = (limit / max(norm, limit)) ** 2
        scale = o.clip / norm if o.clip and scale * norm > o.clip else scale
        for k, (w, g) in enumerate(zip(parameters, gradients, strict=True)):
            direction = self.direction(k, scale * g)
            decays = np.arange(w.shape[1]) != self.bias_columns[k]
            w -= rate * (direction + o.weight_decay * w * decays)

    def direction(self, k, g):
        o = self.settings
        if isinstance(o, sk.SGD):
            self.means[k] = o.momentum * self.means.get(k, 0) + g
            return self.means[k]
        square = self.squares[k] = o.smoothing * self.squares.get(k, 0) + (1 - o.smoothing) * g**2
        if isinstance(o, sk.Adam):
            self.means[k] = o.momentum * self.means.get(k, 0) + (1 - o.momentum) * g
            g, square = self.means[k] / (1 - o.momentum**self.t), square / (1 - o.smoothing**self.t)
        return g / np.sqrt(square + o.epsilon**2)
