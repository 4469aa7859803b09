"""`Predictor` as River's regressor and classifier."""

from typing import Any

from river import base

from streamkernl.predictor.predictor import Predictor
from streamkernl.river.features import as_features
from streamkernl.river.lag import LagWatch


class _Supervised:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._watch = LagWatch()

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        features = as_features(x)
        self.predictor.step(features, y)
        self._watch.label(features)

    def _predict(self, x: dict[Any, Any]) -> Any:
        features = as_features(x)
        prediction = self.predictor.predict(features, onward=self._watch.is_lagging)
        self._watch.ask(features)
        return prediction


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
        return self._predict(x)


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
        return self._predict(x)
