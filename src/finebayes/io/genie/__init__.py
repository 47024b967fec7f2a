"""The reader of GeNIe's XDSL format."""
