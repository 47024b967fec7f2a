"""Reproduce three experiments of Langseth, Marquez and Neil (2013) on dynamic discretisation.

    python examples/published_experiments.py [OUTPUT_DIRECTORY]

It saves a figure of each in the directory, and prints their errors. It needs the plot extra.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats

import finebayes as fb
from finebayes.engines.mesh.divergence import compute_divergence_bound
from finebayes.plots.figure import BLUE, TEXT_COLOUR, create_figure

SCHEMES = {"equal width": "equal_width", "equal mass": "equal_mass", "Kullback-Leibler rule": "kl"}


def parse_edges(network, node, limit):
    """Return the edges of a node with states such as "<=1", "1..2" and ">2", from -limit to limit."""
    cuts = [float(state.removeprefix(">").partition("..")[0]) for state in network.states(node)[1:]]
    return np.array([-limit, *cuts, limit])


def compute_divergence(edges, reference):
    """The Kullback-Leibler divergence from `reference` to its histogram on `edges`."""
    masses = np.diff(reference.cdf(edges))
    return float(-reference.entropy() - special.xlogy(masses, masses / np.diff(edges)).sum())


def optimize_edges(count, reference):
    """Return the `count` intervals over the support of `reference` that minimize the divergence."""
    low, high = reference.support()

    def build_edges(weights):
        return low + (high - low) * np.append(0, special.softmax(weights).cumsum())

    optimum = optimize.minimize(
        lambda weights: compute_divergence(build_edges(weights), reference), np.zeros(count)
    )
    return build_edges(optimum.x)


def plot_intervals(axes, edges, masses, title):
    axes.stairs(masses / np.diff(edges), edges, fill=True, color=BLUE, alpha=0.3)
    axes.vlines(edges, 0, 0.05, transform=axes.get_xaxis_transform(), color=TEXT_COLOUR, linewidth=0.7)
    axes.set_title(title)


def compare_split_rules(output_directory):
    """Four ways to cut N(0, 1), from -4 to 4, into 10 intervals, and into the 25 that 24 splits give."""
    reference = stats.truncnorm(-4, 4)
    network = fb.Network({"x": "truncate(Normal(0, 1), -4, 4)"})
    x, errors = np.linspace(-4, 4, 400), {}
    with create_figure(12, 5, output_directory / "split_rules.png") as figure:
        for row, count in zip(figure.subplots(2, 4, sharex=True, sharey=True), (10, 25), strict=True):
            meshes = {
                name: parse_edges(network.discretize(bins=count, scheme=scheme), "x", 4)
                for name, scheme in SCHEMES.items()
            }
            meshes["optimum"] = optimize_edges(count, reference)
            for axes, (name, edges) in zip(row, meshes.items(), strict=True):
                masses = np.diff(reference.cdf(edges))
                errors[f"{name}, {count} intervals"] = error = compute_divergence(edges, reference)
                bound = compute_divergence_bound(edges, masses).sum()
                title = f"{name}, {count} intervals\ndivergence {error:.4f}, bound {bound:.4f}"
                plot_intervals(axes, edges, masses, title)
                axes.plot(x, reference.pdf(x), color=TEXT_COLOUR, linewidth=0.8)
    return errors


def compare_prior_and_posterior_meshes(output_directory):
    """Intervals chosen before y = 2 is observed, and after, where x ~ N(0, 1) and y ~ N(x, 0.1)."""
    network = fb.Network({"x": "Normal(0, 1)", "y": "Normal(x, 0.1)"})
    prior, posterior = stats.norm(), stats.norm(2 / 1.01, np.sqrt(0.01 / 1.01))
    before = parse_edges(network.discretize(bins=20, scheme="kl"), "x", 6)
    after = parse_edges(network.discretize(bins=20, scheme="kl", evidence={"y": 2}), "x", 6)
    panels = [
        ("the prior, on its own intervals", before, prior, (-4, 4)),
        ("the posterior, on the prior's intervals", before, posterior, (1.2, 2.8)),
        ("the posterior, on its own intervals", after, posterior, (1.2, 2.8)),
    ]
    errors = {}
    with create_figure(12, 3, output_directory / "moving_mass.png") as figure:
        for axes, (name, edges, reference, x_limits) in zip(figure.subplots(1, 3), panels, strict=True):
            errors[name] = error = compute_divergence(edges, reference)
            plot_intervals(axes, edges, np.diff(reference.cdf(edges)), f"{name}\ndivergence {error:.4f}")
            x = np.linspace(*x_limits, 400)
            axes.plot(x, reference.pdf(x), color=TEXT_COLOUR, linewidth=0.8)
            axes.set_xlim(x_limits)
    return errors


def build_unsmoothed_density(parent_edges, child_edges, parent, noise, points=4):
    """The child's flat density, from a table evaluated at a few points of each of the parent's intervals."""
    fractions = (np.arange(points) + 0.5) / points
    x = parent_edges[:-1, None] + np.diff(parent_edges)[:, None] * fractions
    table = np.diff(noise.cdf(child_edges - x[:, :, None])).mean(axis=1)
    heights = np.diff(parent.cdf(parent_edges)) @ table / np.diff(child_edges)
    return lambda y: heights[child_edges.searchsorted(y).clip(1, len(heights)) - 1]


def run_stress_test(output_directory):
    """The density of y, where x has variance 1e10 and y given x has variance 1e-6."""
    network = fb.Network({"x": "Normal(0, 100000)", "y": "Normal(x, 0.001)"})
    reference = stats.norm(0, 1e5)
    flat = network.infer(method="flat", tol=1e-2)
    # Two nodes that are refined separately do not share their edges. Here the parent has fewer.
    parent_edges = parse_edges(network.discretize(bins=25, scheme="kl"), "x", 6e5)
    densities = {
        "flat intervals, without smoothing": build_unsmoothed_density(
            parent_edges, flat["y"].edges(), reference, stats.norm(0, 1e-3)
        ),
        "flat intervals, with smoothing": flat["y"].pdf,
        "the high-order mesh": network.infer(method="mesh")["y"].pdf,
    }
    y, errors = np.linspace(-4e5, 4e5, 4001), {}
    with create_figure(12, 3, output_directory / "stress_test.png") as figure:
        for axes, (name, density) in zip(figure.subplots(1, 3), densities.items(), strict=True):
            errors[name] = error = float(abs(density(y) - reference.pdf(y)).max() / reference.pdf(0))
            axes.fill_between(y, density(y), color=BLUE, alpha=0.3, linewidth=0)
            axes.plot(y, reference.pdf(y), color=TEXT_COLOUR, linewidth=0.8)
            axes.set(title=f"{name}\nlargest error {error:.2g} of the peak", ylim=(0, None))
            axes.ticklabel_format(scilimits=(0, 0))
    return errors


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    for experiment in (compare_split_rules, compare_prior_and_posterior_meshes, run_stress_test):
        print(experiment.__doc__)
        for name, value in experiment(output_directory).items():
            print(f"  {name:42}{value:.3g}")
    print(f"The figures are in {output_directory}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
