"""The one choice of back end.

Each operation is a JAX primitive whose kernel is selected when the program is lowered. At that point the platform
is known and the axes of `vmap` are leading axes, and only the selected kernel is traced.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gaussjax.core import varying
from gaussjax.core.custom_rules import apply_jvp
from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import pad_to
from gaussjax.linalg.backends import cpu, cuda, reference, tuning
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.gemm import is_worth_inverting

__all__ = [
    "Backend",
    "Operation",
    "branch_by_platform",
    "count_devices",
    "is_worth_inverting",
    "tuning",
    "use_backend",
]

Options = tuple[tuple[str, Any], ...]

_BACKENDS = {"reference": reference.BACKEND, "cpu": cpu.BACKEND, "cuda": cuda.BACKEND}
_backend_name = jax.make_user_context("auto")
_decompositions: dict[str, Callable[..., Any]] = {}


def use_backend(name: str) -> contextlib.AbstractContextManager[None]:
    """Select the linear algebra kernels for the calls in a `with` block. It is part of the `jit` cache key.

    Args:
        name: `"auto"`, the default, selects by platform and size. `"reference"` uses `jax.lax.linalg` and
            `jax.numpy` alone. `"cpu"` and `"cuda"` run that platform's kernels on any device.

    Returns:
        A context manager.

    Raises:
        ValueError: If `name` is none of these.

    Examples:
        >>> with gj.use_backend("reference"):
        ...     print(f"{gj.Gaussian([0.0], [[1.0]]).log_prob([0.0]):.4f}")
        -0.9189
    """
    if name != "auto" and name not in _BACKENDS:
        raise ValueError(f"name must be one of {['auto', *_BACKENDS]}, but is {name!r}.")
    return _backend_name(name)


def select_backend_by_work(element_count: float) -> contextlib.AbstractContextManager[None]:
    """For a long program on so few numbers that compiling a tuned kernel costs more time than running it saves."""
    is_small = _backend_name.value == "auto" and element_count <= tuning.MAX_REFERENCE_FIT_ELEMENTS
    return _backend_name("reference" if is_small else _backend_name.value)


def count_devices(*arrays: Array) -> int:
    """The number of devices that the arrays may be sharded over. Inside `shard_map` that is one."""
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    return max(math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes) for mesh in meshes)


def _get_backend(name: str, platform: str | None, operands: Sequence[Array]) -> Backend:
    is_empty = any(0 in operand.shape for operand in operands)
    is_symbolic = any(jax.export.is_symbolic_dim(size) for operand in operands for size in operand.shape)
    if is_empty or is_symbolic:
        name = "reference"
    backend = _BACKENDS[(platform or "reference") if name == "auto" else name]
    backend = backend._replace(device_count=count_devices(*operands), decompositions=_decompositions)
    return backend._replace(call_lapack=cpu.call_lapack) if platform == "cpu" and not is_symbolic else backend


def branch_by_platform(get_size: Callable[[Backend], int], function: Callable[..., Any], *args: Any) -> Any:
    """`function(get_size(backend), *args)`, for differentiable code that needs a tile size while it is traced."""
    leaves = jax.tree.leaves(args)
    on_cpu, elsewhere = (get_size(_get_backend(_backend_name.value, platform, leaves)) for platform in ("cpu", None))
    if on_cpu == elsewhere:
        return function(elsewhere, *args)
    return lax.platform_dependent(
        *args, cpu=functools.partial(function, on_cpu), default=functools.partial(function, elsewhere)
    )


class Operation:
    """A batched operation on arrays whose leading axes broadcast. Keyword arguments are static options.

    Args:
        name: What the back ends select a kernel for.
        event_ndims: The number of trailing axes of each operand, or one number for all operands.
        decomposition: The operation in terms of other operations. It runs where a back end selects no kernel,
            and it gives the derivative unless `define_jvp` does. Without it, `reference` must have a kernel.
        multiple_results: Whether the result is a tuple of arrays.
    """

    def __init__(
        self,
        name: str,
        event_ndims: tuple[int, ...] | int,
        decomposition: Callable[..., Any] | None = None,
        multiple_results: bool = False,
    ) -> None:
        self._name, self._event_ndims = name, event_ndims
        self._jvp_rule: Callable[..., Any] = self._differentiate_decomposition
        self._transpose_rule: Callable[..., Array] | None = None
        if decomposition is not None:
            _decompositions[name] = decomposition
        self._primitive = primitive = Primitive(f"gaussjax_{name}")
        primitive.multiple_results = multiple_results
        primitive.def_impl(self._execute)
        primitive.def_abstract_eval(self._infer_types)
        batching.primitive_batchers[primitive] = self._apply_vmap
        ad.primitive_jvps[primitive] = self._apply_jvp
        for platform in (None, "cpu", "cuda"):
            kernel = functools.partial(self._run_kernel, platform)
            mlir.register_lowering(primitive, mlir.lower_fun(kernel, multiple_results), platform)
        self._compiled = jax.jit(primitive.bind, static_argnames=("backend_name", "options"))

    def __call__(self, *operands: Array, **options: Any) -> Any:
        event_ndims = (self._event_ndims,) * len(operands) if isinstance(self._event_ndims, int) else self._event_ndims
        pairs = [(jnp.asarray(operand), ndim) for operand, ndim in zip(operands, event_ndims, strict=False)]
        batch_ndim = max(operand.ndim - ndim for operand, ndim in pairs)
        padded = [pad_to(operand, batch_ndim + ndim) for operand, ndim in pairs]
        if self._transpose_rule is not None:  # a cotangent has the result's type, and must have the operand's
            padded = varying.match_axes(*padded)
        result = self._primitive.bind(*padded, backend_name=_backend_name.value, options=tuple(options.items()))
        return tuple(result) if self._primitive.multiple_results else result

    def define_jvp(self, rule: Callable[..., Any]) -> None:
        """Register `rule(primals, tangents, **options) -> (result, tangent)`. A zero tangent is None."""
        self._jvp_rule = rule

    def define_transpose(self, rule: Callable[..., Array]) -> None:
        """Register `rule(cotangent, *operands, **options)`, where the linear operand is a `jax.ShapeDtypeStruct`.

        The result is summed over the batch axes along which that operand is shared.
        """
        self._transpose_rule = rule
        ad.primitive_transposes[self._primitive] = self._apply_transpose

    def _run_kernel(self, platform: str | None, *operands: Array, backend_name: str, options: Options) -> Any:
        # Lowering can happen outside the context in which the operands were traced.
        needs_x64 = jax.config.jax_enable_x64 or any(operand.dtype == jnp.float64 for operand in operands)
        with _enter_rule(backend_name), jax.enable_x64(needs_x64):
            return _get_backend(backend_name, platform, operands).run(self._name, *operands, **dict(options))

    def _infer_types(self, *types: Any, backend_name: str, options: Options) -> Any:
        run = functools.partial(self._run_kernel, None, backend_name="reference", options=options)
        results = jax.make_jaxpr(run)(*types).out_avals
        return results if self._primitive.multiple_results else results[0]

    def _execute(self, *operands: Array, **params: Any) -> Any:
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):  # each would call this again
            return self._compiled(*operands, **params)

    def _apply_vmap(self, operands: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
        def bind(repeats: int) -> Any:
            pairs = zip(operands, axes, strict=True)
            stacked = [a[None] if i is None else jnp.concatenate([jnp.moveaxis(a, i, 0)] * repeats) for a, i in pairs]
            return self._primitive.bind(*stacked, **params)

        # A result that no mapped operand reaches has size 1 and stays shared. It takes a longer axis to tell.
        results = bind(1)
        is_ambiguous = any(i is not None and a.shape[i] == 1 for a, i in zip(operands, axes, strict=True))
        shapes = jax.eval_shape(lambda: bind(2)) if is_ambiguous else results
        return (
            jax.tree.map(lambda result, probe: result[0] if probe.shape[0] == 1 else result, results, shapes),
            jax.tree.map(lambda probe: None if probe.shape[0] == 1 else 0, shapes),
        )

    def _apply_jvp(self, primals: Any, tangents: Any, *, backend_name: str, options: Options) -> tuple[Any, Any]:
        tangents = [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]
        with _enter_rule(backend_name):
            return self._jvp_rule(tuple(map(jnp.asarray, primals)), tangents, **dict(options))

    def _differentiate_decomposition(self, primals: Any, tangents: Any, **options: Any) -> tuple[Any, Any]:
        return apply_jvp(functools.partial(_decompositions[self._name], **options), primals, tangents)

    def _apply_transpose(self, cotangent: Any, *operands: Any, backend_name: str, options: Options) -> list[Any]:
        assert self._transpose_rule is not None
        results: list[Any] = [None] * len(operands)
        if isinstance(cotangent, ad.Zero):
            return results
        (index,) = (i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
        linear = jax.ShapeDtypeStruct(operands[index].aval.shape, operands[index].aval.dtype)
        arguments = [linear if i == index else jnp.asarray(operand) for i, operand in enumerate(operands)]
        with _enter_rule(backend_name):
            full = self._transpose_rule(jnp.asarray(cotangent), *arguments, **dict(options))
        shared_axes = tuple(axis for axis, size in enumerate(linear.shape) if size != full.shape[axis])
        results[index] = full.sum(shared_axes, keepdims=True) if shared_axes else full
        return results


@contextlib.contextmanager
def _enter_rule(backend_name: str) -> Iterator[None]:
    """JAX calls a rule after the public call that bound the primitive has returned."""
    with _backend_name(backend_name), standard_promotion():
        yield
