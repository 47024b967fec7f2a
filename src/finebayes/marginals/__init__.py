"""The distribution of one number, as an engine reports it."""
