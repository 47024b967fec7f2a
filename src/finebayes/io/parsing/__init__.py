"""Utilities shared by the readers of other tools' formats."""
