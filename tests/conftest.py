import importlib.metadata
import os

# Nearly all of a test's time is compiling. `make test-kernels` runs the kernels at XLA's default level too.
if os.environ.get("GAUSSJAX_TEST_OPTIMIZED") != "1":
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """The first case of a sweep is in every run, and the others are slow."""
    seen = set()
    for item in items:
        if item.get_closest_marker("sweep"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
                item.add_marker(pytest.mark.exhaustive)
            seen.add(item.function)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Thousands of them would exhaust the process's memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture
def standard_promotion():
    """For a test that runs another library, or a formula of its own, that relies on JAX's defaults."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
