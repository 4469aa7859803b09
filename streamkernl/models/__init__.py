"""Models that take raw data: forecasts, predictions from named features, and text. `blocks` has their shared parts."""
