"""Probes and small kernels that exist for a lesson. Each runs on labelled data, and reports what really happened."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    [
        "banks",
        "fp8_sums",
        "hopper",
        "host_loops",
        "ordering",
        "probes",
        "sm120_probes",
        "sparse_probe",
        "tensor_memory",
    ],
)
