"""StreamKeRNL's models as River estimators. They need River: `pip install streamkernl[river]`."""

from streamkernl.river.forecaster import Forecaster
from streamkernl.river.supervised import Classifier, Regressor

__all__ = ["Classifier", "Forecaster", "Regressor"]
