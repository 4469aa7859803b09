"""A weighted mean of experts that does about as well as their best fixed blend.

This is ML-Poly (Gaillard, Stoltz and van Erven 2014) on the loss's gradient, with slow forgetting:

    lead    = slope * (mixed - guess)       what the expert would have gained over the mixture
    weight  ~ max(sum of lead, 0) / sum of lead^2

It has no rate to tune and no scale, and it gives a useless expert a weight of exactly zero.
"""

from typing import Any

import numpy as np

from streamkernl.jit import Matrix, Record, Scratch, Vector, lanes, sqrt, stored, subroutine, total, where, zeros

MEMORY = 1 - 1 / 4000


class Mixture(Record):
    allowed: Scratch[Vector]  # [expert]: 1 or 0
    favour: Scratch[Vector]  # [output]: a head start for expert 0, in standard deviations of its lead
    lead: Matrix = stored("lead")  # [output, expert]
    energy: Matrix = stored("energy")
    weights: Matrix = stored("weights")

    def __init__(self, outputs: int, experts: int) -> None:
        lead, energy, weights = zeros(np.float64, 3, outputs, experts)
        allowed, favour = zeros(np.float64, experts), zeros(np.float64, outputs)
        super().__init__(np.float64, allowed=allowed, favour=favour, lead=lead, energy=energy, weights=weights)
        allowed[:] = weights[:, 0] = 1


@subroutine
def mix(mixture: Mixture, output: int, guesses: Any) -> Any:
    mixed = 0.0
    for j in lanes(len(guesses)):
        mixed += mixture.weights[output, j] * guesses[j]
    return total(mixed)


@subroutine
def reweigh(mixture: Mixture, output: int, guesses: Any, mixed: Any, slope: Any) -> None:
    """`slope` is the derivative of the loss by the forecast `mixed`, which was made from these guesses."""
    lead, energy, weights = mixture.lead[output], mixture.energy[output], mixture.weights[output]
    mass = 0.0
    for j in lanes(len(guesses)):
        gained = slope * (mixed - guesses[j])
        lead[j] = MEMORY * lead[j] + gained
        energy[j] = MEMORY * energy[j] + gained * gained
        standing = lead[j] + where(j == 0, mixture.favour[output] * sqrt(energy[j]), 0.0)
        weights[j] = mixture.allowed[j] * max(standing, 0.0) / (energy[j] + 1e-20) + where(j == 0, 1e-30, 0.0)
        mass += weights[j]
    share = 1 / total(mass)
    for j in lanes(len(guesses)):
        weights[j] *= share
