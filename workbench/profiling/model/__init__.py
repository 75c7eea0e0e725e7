"""The timing model: how long a launch would take, and why. docs/prediction.md describes its mechanisms.

`trace/` finds what a few blocks of a launch do, in machine instructions. `sm/` times those on one SM.
`waves.py` extends that to the grid, and `rates/` measures the chip's figures that all of this uses.
"""
