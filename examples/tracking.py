"""Track a target from its range and bearing, with extended and sigma-point Kalman filters."""

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj

# The state is (x, y, velocity in x, velocity in y).
MOTION = np.kron([[1.0, 1], [0, 1]], np.eye(2))
MOTION_NOISE = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
SENSOR_NOISE = np.diag([0.5, 0.02]) ** 2
PRIOR = np.array([60.0, 20, -0.5, 1]), np.diag([25.0, 25, 1, 1])


def measure(state):
    return jnp.stack([jnp.hypot(state[0], state[1]), jnp.arctan2(state[1], state[0])])


def run_filter(measurements, method):
    """With "taylor" this is the extended Kalman filter, and with "cubature" or "gauss_hermite" a sigma-point one."""
    motion = gj.LinearGaussian(MOTION, None, MOTION_NOISE)

    def step(predicted, y):
        filtered = gj.linearize(measure, predicted, SENSOR_NOISE, method=method).posterior(predicted, y)
        return motion.predict(filtered), filtered

    return jax.lax.scan(step, gj.Gaussian(*PRIOR), measurements)[1]


def simulate(key, num_steps):
    state_key, noise_key = jax.random.split(key)
    motion = gj.LinearGaussian(MOTION, None, MOTION_NOISE)
    states, _ = gj.StateSpaceModel(gj.Gaussian(*PRIOR), motion, motion).sample(state_key, num_steps)
    return states, gj.Gaussian(jax.vmap(measure)(states), SENSOR_NOISE).sample(noise_key)


def main():
    states, measurements = simulate(jax.random.key(0), 40)
    tracks = {method: run_filter(measurements, method) for method in ("taylor", "cubature")}
    for method, track in tracks.items():
        error = jnp.sqrt(jnp.mean(jnp.sum((track.mean - states)[:, :2] ** 2, -1)))
        distance = track.squared_mahalanobis(states).mean()
        print(f"{method}: position error {error:.2f}, mean squared distance {distance:.1f} (4 if calibrated)")
    return measurements, tracks


if __name__ == "__main__":
    main()
