"""Kernel RNN Learning: the rule, the perturbed twin that it learns from, and its centring of a batch's step."""
