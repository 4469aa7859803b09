"""Regression and classification from named, raw features."""
