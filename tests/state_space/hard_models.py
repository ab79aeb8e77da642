"""Models on which a float32 filter or smoother loses its digits."""

import jax
import numpy as np

import gaussjax as gj

VELOCITY = np.kron(np.eye(2), [[1, 0.125], [0, 1]])
BASELINE = {
    "mean": np.zeros(4),
    "cov": np.eye(4),
    "transition": VELOCITY,
    "process_root": np.diag([0.03, 0.1, 0.03, 0.1]),
    "emission": np.array([[1, 0, 0.3, 0], [-0.2, 0, 1, 0]]),
    "noise_root": 0.5 * np.eye(2),
}
TWO_STATES = {"mean": np.zeros(2), "cov": np.eye(2), "emission": np.eye(1, 2), "noise_root": np.eye(1)}
NO_NOISE = TWO_STATES | {"process_root": np.zeros((2, 1))}
AR2 = TWO_STATES | {
    "transition": np.array([[1.25, -0.5], [1, 0]]),
    "process_root": np.eye(2, 1),
    "noise_root": np.zeros((1, 1)),
}
MODELS = {
    "baseline": BASELINE,
    "prior variance 1e10": BASELINE | {"cov": 1e10 * np.eye(4)},
    "sensor stddev 1e-3": BASELINE | {"noise_root": 1e-3 * np.eye(2)},
    "diffuse prior, precise sensor": BASELINE | {"cov": 1e10 * np.eye(4), "noise_root": 1e-3 * np.eye(2)},
    "offset 1e3": BASELINE | {"mean": np.array([1e3, 0, -1e3, 0])},
    "singular process noise": BASELINE | {"process_root": np.kron(np.eye(2), [[0.01], [0.1]])},
    "no process noise": BASELINE | {"process_root": np.zeros((4, 1))},
    "contracting": NO_NOISE | {"transition": np.array([[0.5, 0.25], [0, 0.96875]])},
    "contracting, rotated": NO_NOISE | {"transition": np.array([[0.75, 0.25], [0.125, 0.625]])},
    "unobservable": TWO_STATES | {"transition": 0.875 * np.eye(2), "process_root": 0.5 * np.eye(2)},
    "unstable": TWO_STATES | {"transition": np.array([[1.02, 0.25], [0, 0.9]]), "process_root": 0.1 * np.eye(2)},
    "exact AR(2)": AR2,
    "exact lag of an AR(2)": AR2 | {"emission": np.array([[0.0, 1]])},
}  # fmt: skip


def simulate(name, step_count, rng):
    """The float32 parameters, and observations from a first state near the prior mean."""
    parameters = {key: np.asarray(value, np.float32) for key, value in MODELS[name].items()}
    mean, _, transition, process_root, emission, noise_root = (parameters[key] for key in BASELINE)
    state, rows = mean + rng.standard_normal(len(mean)), []
    for _ in range(step_count):
        rows.append(emission @ state + noise_root @ rng.standard_normal(len(emission)))
        state = transition @ state + process_root @ rng.standard_normal(process_root.shape[1])
    return parameters, np.array(rows, np.float32)


def build_model(mean, cov, transition, process_root, emission, noise_root):
    """Every model of one size has one structure, so that they share their compiled programs."""
    process_root = jax.numpy.pad(process_root, [(0, 0), (0, len(mean) - process_root.shape[1])])
    return gj.StateSpaceModel(
        gj.Gaussian(mean, cov),
        gj.LinearGaussian(transition, None, gj.Semidefinite.from_root(process_root)),
        gj.LinearGaussian(emission, None, gj.Diagonal.from_scale(noise_root.diagonal())),
    )


def get_matrices(mean, cov, transition, process_root, emission, noise_root):
    process_root, noise_root = np.asarray(process_root, float), np.asarray(noise_root, float)
    return mean, cov, transition, process_root @ process_root.T, emission, noise_root @ noise_root.T
