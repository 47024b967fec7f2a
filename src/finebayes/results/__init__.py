"""What users get back from a query: posteriors, marginals and robust bounds."""
