"""Estimate the error of an iteration, and distribute the cells of the next."""
