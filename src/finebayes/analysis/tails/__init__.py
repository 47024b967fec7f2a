"""Proofs, from the structure of a query, that a moment does not exist."""
