"""Fused attention, and decoding with multi-head latent attention (MLA)."""
