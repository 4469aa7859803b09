"""Ticks and batches, put together from a network and a rule."""
