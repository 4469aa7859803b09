"""`Predictor` as River's regressor and classifier."""

from typing import Any

from river import base

from streamkernl.models.predictor.predictor import Predictor
from streamkernl.river.base import FixedSettings, as_features
from streamkernl.river.sequence import Sequencer


class _Supervised(FixedSettings):
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @property
    def predictor(self) -> Predictor:
        return self._sequencer.predictor

    @predictor.setter
    def predictor(self, predictor: Predictor) -> None:
        self._sequencer = Sequencer(predictor)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_watch" in state:  # a pickle of format 1
            del state["_watch"]
            state["_sequencer"] = Sequencer(state.pop("predictor"))
        vars(self).update(state)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        self._sequencer.learn(as_features(x), y)


class Regressor(_Supervised, base.Regressor):
    """Predicts a number from raw features and from the rows before, with an LSTM of `units` at its core.

    >>> from river import datasets, evaluate, metrics
    >>> evaluate.progressive_val_score(datasets.TrumpApproval(), Regressor(), metrics.MAE()).get() < 0.5
    True
    """

    def __init__(self, units: int = 32, seed: int = 0) -> None:
        super().__init__(Predictor("regression", seed, units=units))
        self.units, self.seed = units, seed

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._sequencer.ask(as_features(x))


class Classifier(_Supervised, base.Classifier):
    """Predicts a class from raw features and from the rows before. Up to `max_classes` may come at any time.

    >>> from river import datasets, evaluate, metrics
    >>> evaluate.progressive_val_score(datasets.Phishing(), Classifier(), metrics.Accuracy()).get() > 0.85
    True
    """

    def __init__(self, units: int = 32, max_classes: int = 64, seed: int = 0) -> None:
        super().__init__(Predictor("classification", seed, units=units, max_classes=max_classes))
        self.units, self.max_classes, self.seed = units, max_classes, seed

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        return self._sequencer.ask(as_features(x))
