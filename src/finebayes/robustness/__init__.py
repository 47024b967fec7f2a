"""Robust bounds: the range of a result over a neighbourhood of the model."""
