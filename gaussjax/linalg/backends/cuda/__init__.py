"""The CUDA back end: one thread for each small matrix, and cuBLAS and cuSOLVER for the rest."""

from gaussjax.linalg.backends import reference
from gaussjax.linalg.backends.cuda.selection import select_kernel

BACKEND = reference.BACKEND._replace(name="cuda", select_kernel=select_kernel)
