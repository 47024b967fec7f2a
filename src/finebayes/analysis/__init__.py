"""Static analyses of a factor graph. Each fact about a model is derived here, once."""
