"""Readers of the interchange formats for discrete networks."""
