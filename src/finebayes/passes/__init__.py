"""Pure rewrites from a factor graph to an equivalent one."""
