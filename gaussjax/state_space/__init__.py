"""Linear-Gaussian state-space models."""

from gaussjax.state_space.model import StateSpaceModel

__all__ = ["StateSpaceModel"]
