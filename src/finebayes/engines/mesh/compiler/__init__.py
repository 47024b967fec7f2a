"""Compile a query to a network of tables with few axes each."""
