"""Pictures of Arm's ZA tiles and kernels."""
