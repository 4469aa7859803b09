"""Forecasts of a raw series. `tick` shows how the parts fit together."""
