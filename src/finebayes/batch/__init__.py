"""Inference for a table with one set of evidence per row."""
