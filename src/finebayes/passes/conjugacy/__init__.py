"""Exact rewrites that pool observations into sufficient statistics and absorb them into conjugate priors."""
