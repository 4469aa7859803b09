"""Kernel RNN Learning: the rule, the perturbed twin that it learns from, and its centring of a batch's step."""

import lazy_loader

# Pickles of format 1 look for the class here.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"rule": ["KeRNL"]})
