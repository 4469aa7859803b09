"""The running estimators that `Forecaster` and `Predictor` are built from: scales, regressions and mixtures."""
