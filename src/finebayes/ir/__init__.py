"""The intermediate representation that passes rewrite and engines consume: a factor graph with evidence."""
