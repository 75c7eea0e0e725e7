"""Shared memory: banks, the cost of an access, cures for conflicts, and wgmma descriptors."""
