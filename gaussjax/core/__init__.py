"""The pytree base and the handling of arguments. Nothing here knows of Gaussians."""
