"""Seeded random hybrid networks, with reference results that are computed without finebayes."""
