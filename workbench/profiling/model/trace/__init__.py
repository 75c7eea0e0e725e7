"""What a launch does, found by running a few of its blocks. Nothing here knows how long anything takes."""
