"""The formula language: trees, parsing, evaluation and algebra."""
