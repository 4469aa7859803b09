"""Layers, the readout, losses and optimizers: all that a rule works on."""
