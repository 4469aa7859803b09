"""`OnlineLearner`, with what checks its rows, shows its weights and gradients, and waits for late labels."""

import lazy_loader

# Pickles of format 1 look for the class here.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"online": ["OnlineLearner"]})
