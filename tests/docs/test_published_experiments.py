"""The example script reproduces the results of the published experiments."""

from examples import published_experiments as experiments


def test_the_split_rule_lies_between_the_optimum_and_its_baselines(tmp_path):
    errors = experiments.compare_split_rules(tmp_path)
    for count in (10, 25):
        width, mass, rule, optimum = (
            errors[f"{name}, {count} intervals"] for name in [*experiments.SCHEMES, "optimum"]
        )
        assert 0 < optimum < rule < min(width, mass)
    assert (tmp_path / "split_rules.png").exists()


def test_intervals_that_suit_the_prior_fail_after_evidence(tmp_path):
    _, prior_mesh_error, posterior_mesh_error = experiments.compare_prior_and_posterior_meshes(
        tmp_path
    ).values()
    assert 0 < 5 * posterior_mesh_error < prior_mesh_error


def test_smoothing_and_the_high_order_mesh_each_reduce_the_density_error(tmp_path):
    unsmoothed, smoothed, mesh = experiments.run_stress_test(tmp_path).values()
    assert mesh < 0.01 and mesh < smoothed < 0.1 < unsmoothed
