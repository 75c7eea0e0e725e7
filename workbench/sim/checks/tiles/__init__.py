"""Checks of tiles: where they lie, their swizzles and tensor maps, and the registers of their products."""
