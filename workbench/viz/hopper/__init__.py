"""Pictures of TMA, descriptors, pipelines, clusters and the GEMM's tiles."""
