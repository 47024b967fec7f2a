"""Plots of networks, posteriors and sensitivity analyses."""
