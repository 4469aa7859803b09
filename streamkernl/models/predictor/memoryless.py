"""A predictor that sees only the present row, for when the order of the rows is in doubt."""

from typing import Any

import numpy as np

from streamkernl.checkpoint import FORMAT, arguments_of, arrays_of, restore_arrays
from streamkernl.models.blocks.mixture import Mixture
from streamkernl.models.predictor.predictor import Predictor
from streamkernl.models.predictor.tick import NETWORK


class MemorylessPredictor(Predictor):
    """`Predictor` without its LSTM."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._core.has_memory = 0
        self._core.mixture.allowed[NETWORK] = 0

    @classmethod
    def like(cls, predictor: Predictor) -> "MemorylessPredictor":
        """One that starts from what this predictor has learned."""
        model = cls(**arguments_of(predictor))
        restore_arrays(model, arrays_of(predictor), FORMAT)
        # The head and the mixture have relied on the LSTM, so they must be free to change quickly.
        core, fresh = model._core, Mixture(*model._core.mixture.weights.shape)
        core.head.covariance[:] = np.diag(core.head.prior)
        for _, _, name in fresh.saved():
            getattr(core.mixture, name)[...] = getattr(fresh, name)
        return model
