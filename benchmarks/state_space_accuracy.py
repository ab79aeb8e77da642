"""Float32 smoothers on hard models, against 60-digit arithmetic: python -m benchmarks.state_space_accuracy"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests.state_space import hard_models, reference

STEP_COUNT = 255


def smooth_with_gaussjax(parallel, parameters, y):
    model = hard_models.build_model(**parameters)
    return model.smooth(y, parallel=parallel).mean, model.log_likelihood(y, parallel=parallel)


def smooth_with_dynamax(parallel, parameters, y):
    from dynamax.linear_gaussian_ssm import lgssm_smoother, parallel_lgssm_smoother
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    mean, cov, transition, process_root, emission, noise_root = map(parameters.get, hard_models.BASELINE)
    model = make_lgssm_params(mean, cov, transition, process_root @ process_root.T, emission, noise_root @ noise_root.T)
    result = (parallel_lgssm_smoother if parallel else lgssm_smoother)(model, y)
    return result.smoothed_means, result.marginal_loglik


def smooth_with_cuthbert(parallel, parameters, y):
    """cuthbert predicts before its first observation, so its first transition draws from the prior."""
    import cuthbert
    from cuthbert.gaussian import kalman

    mean, cov, transition, process_root, emission, noise_root = map(parameters.get, hard_models.BASELINE)

    def get_dynamics(t):
        prior_root = jnp.linalg.cholesky(cov)
        return jnp.where(t == 0, 0, transition), jnp.where(t == 0, mean, 0), jnp.where(t == 0, prior_root, process_root)

    def get_observation(t):
        return emission, jnp.zeros(len(emission)), noise_root, y[t]

    kalman_filter = kalman.build_filter(0 * mean, jnp.eye(len(mean)), get_dynamics, get_observation)
    filtered = cuthbert.filter(kalman_filter, jnp.arange(len(y)), kalman_filter.init_prepare(), parallel=parallel)
    smoothed = cuthbert.smoother(kalman.build_smoother(get_dynamics), filtered, parallel=parallel)
    return smoothed.mean[1:], filtered.log_normalizing_constant[-1]


SMOOTHERS = {
    f"{name}{', parallel' * parallel}": jax.jit(functools.partial(smooth, parallel))
    for name, smooth in [
        ("gaussjax", smooth_with_gaussjax),
        ("dynamax", smooth_with_dynamax),
        ("cuthbert", smooth_with_cuthbert),
    ]
    for parallel in (False, True)
}

if __name__ == "__main__":
    print(f"| Model | {' | '.join(SMOOTHERS)} |\n|---|" + "---|" * len(SMOOTHERS))
    for name in hard_models.MODELS:
        parameters, y = hard_models.simulate(name, STEP_COUNT, np.random.default_rng(0))
        mean, stddev, log_density = reference.smooth_exactly(*hard_models.get_matrices(**parameters), y)
        unit = np.where(stddev < 1e-20, np.inf, stddev)  # an exact state has no standard deviation
        # One width of the noise root, so that the models of a size share their programs.
        root = parameters["process_root"]
        parameters["process_root"] = np.pad(root, [(0, 0), (0, len(root) - root.shape[1])])
        results = [smooth(parameters, y) for smooth in SMOOTHERS.values()]
        cells = [
            f"{np.max(np.abs(m - mean) / unit):.0e} / {abs(float(value) - log_density):.0e}" for m, value in results
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
