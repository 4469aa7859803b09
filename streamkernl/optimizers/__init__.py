"""How gradients become steps: the settings of each optimizer, and its state in compiled code."""
