"""Small-matrix algorithms on scalar entries, each written once for the CPU and CUDA back ends.

An entry is an array over the batch, so every step is elementwise and XLA fuses a whole algorithm into one loop.
None stands for an entry that is zero by structure.
"""
