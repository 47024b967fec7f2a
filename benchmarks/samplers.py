"""Two ways to run a program of `hybrid_models`: Sobol likelihood weighting, and NumPyro's NUTS."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

Program = Callable[[Any], Any]
NUTS_STEPS = 500

_QUANTILES = {
    "Normal": lambda u, mean, sd: mean + sd * special.ndtri(u),
    "LogNormal": lambda u, mu, sigma: np.exp(mu + sigma * special.ndtri(u)),
    "Gamma": lambda u, shape, rate: special.gammaincinv(shape, u) / rate,
}
_LOG_LIKELIHOODS = {
    "Normal": lambda x, mean, sd: -(((x - mean) / sd) ** 2) / 2 - np.log(sd),
    "Poisson": lambda k, mean: special.xlogy(k, mean) - mean,
    "Binomial": lambda k, n, logit: k * logit - n * np.logaddexp(0, logit),
}


class _LikelihoodWeighter:
    def __init__(self, uniforms: Iterator[np.ndarray]) -> None:
        self.uniforms, self.dimension, self.log_weights = uniforms, 0, 0.0

    def draw(self, family: str, *parameters: Any) -> np.ndarray:
        self.dimension += 1
        return _QUANTILES[family](next(self.uniforms), *parameters)

    def observe(self, family: str, value: float, *parameters: Any) -> None:
        self.log_weights = self.log_weights + _LOG_LIKELIHOODS[family](value, *parameters)


def sample_sobol(program: Program, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` draws of the target, and their normalized weights."""
    from scipy.stats import qmc

    program(counter := _LikelihoodWeighter(itertools.repeat(np.array(0.5))))
    sampler = _LikelihoodWeighter(iter(qmc.Sobol(counter.dimension, seed=seed).random(count).T + 2.0**-31))
    draws = program(sampler)
    return draws, special.softmax(np.broadcast_to(sampler.log_weights, count))


class _NumpyroTracer:
    def __init__(self) -> None:
        self.names = map(str, itertools.count())

    def draw(self, family: str, *parameters: Any, value: float | None = None) -> Any:
        import numpyro
        from numpyro import distributions

        if family == "Binomial":
            return numpyro.sample(
                next(self.names), distributions.BinomialLogits(*parameters[::-1]), obs=value
            )
        return numpyro.sample(next(self.names), getattr(distributions, family)(*parameters), obs=value)

    def observe(self, family: str, value: float, *parameters: Any) -> None:
        self.draw(family, *parameters, value=value)


def iterate_nuts(program: Program) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the elapsed seconds and each block of one chain. The time excludes only compilation."""
    import jax
    import numpyro
    from numpyro.infer import NUTS

    numpyro.enable_x64()
    kernel = NUTS(lambda: numpyro.deterministic("x", program(_NumpyroTracer())))
    state = kernel.init(jax.random.PRNGKey(0), NUTS_STEPS, None, (), {})
    constrain = kernel.postprocess_fn((), {})

    def run_step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, constrain(state.z)["x"]

    run_block = jax.jit(lambda state: jax.lax.scan(run_step, state, length=NUTS_STEPS))
    jax.block_until_ready(run_block(run_block(state)[0]))
    seconds = 0.0
    for block_index in itertools.count():
        start = time.perf_counter()
        state, draws = jax.block_until_ready(run_block(state))
        seconds += time.perf_counter() - start
        if block_index:
            yield seconds, np.asarray(draws)


def summarize_draws(
    draws: np.ndarray, weights: np.ndarray, points: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the weighted mean, the sd, and the CDF at `points`."""
    mean = weights @ draws
    return mean, np.sqrt(weights @ (draws - mean) ** 2), np.array([weights @ (draws <= x) for x in points])
