"""Every family that a formula can name."""

from finebayes.distributions import bounded, counts, finite, half_line, real_line
from finebayes.distributions.family import Family, get_instance

FAMILIES: dict[str, Family] = {
    family_type.name: get_instance(family_type)
    for family_type in (
        real_line.Normal,
        real_line.StudentT,
        real_line.Cauchy,
        real_line.Logistic,
        real_line.Laplace,
        real_line.Gumbel,
        half_line.LogNormal,
        half_line.Gamma,
        half_line.Exponential,
        half_line.Weibull,
        half_line.Pareto,
        half_line.GeneralizedPareto,
        half_line.ChiSquared,
        half_line.InverseGamma,
        bounded.Uniform,
        bounded.Triangular,
        bounded.Pert,
        bounded.Beta,
        counts.Binomial,
        counts.Poisson,
        counts.NegativeBinomial,
        counts.Geometric,
        counts.Hypergeometric,
        finite.Bernoulli,
        finite.DiscreteUniform,
        finite.Categorical,
    )
}
