"""Launches timed on an H100, against which a timing model is judged. README.md has the method."""
