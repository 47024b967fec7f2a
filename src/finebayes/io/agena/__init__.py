"""The reader of AgenaRisk's JSON format."""
