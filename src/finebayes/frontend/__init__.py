"""An immutable, validated network, and the questions asked of it."""
