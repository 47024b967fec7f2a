"""Solve many rows of evidence on shared meshes, with the row index as one more axis of the tables."""
