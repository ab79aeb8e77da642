"""The identity, marking a value that is worth computing once. A back end may end a fused loop there."""

from jax import Array

from gaussjax.linalg.dispatch import Operation

_materialize = Operation("materialize", 0)
_materialize.define_jvp(lambda p, t, **options: (_materialize(*p, **options), _materialize(*t, **options)))
_materialize.define_transpose(lambda cotangent, _, **options: _materialize(cotangent, **options))


def materialize(x: Array, *, row_major: bool = False) -> Array:
    """`row_major` also asks for the last axis to be contiguous."""
    return _materialize(x, row_major=row_major)
