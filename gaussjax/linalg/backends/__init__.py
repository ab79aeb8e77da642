"""Kernels, and each back end's choice among them. Only `dispatch` imports this package.

A kernel is `kernel(backend, *operands, **options)`. Its operands have equally many leading batch axes, which
broadcast. It has no derivative of its own, and it confines NaN to its batch element.
"""
