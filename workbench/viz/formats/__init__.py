"""Pictures of narrow floats, block scales and sparsity."""
