"""The probability that a Gaussian vector lies in a box, and its logarithm."""

from gaussjax.distributions.box.probability import box_probability, default_num_points, log_box_probability

__all__ = ["box_probability", "default_num_points", "log_box_probability"]
