"""Runs other people's programs under `workbench check`, and counts how they end. Each module here lists its `CASES`."""
