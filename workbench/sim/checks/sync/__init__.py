"""Checks of how threads use barriers, and of how warpgroups and blocks begin and end together."""
