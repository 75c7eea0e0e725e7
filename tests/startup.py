"""Runs first in each test process and in each IPython kernel that a test starts. It must define no name."""

# Where this package is installed, jsonschema takes a second to import it, for a format that notebooks do not use.
__import__("sys").modules["rfc3987_syntax"] = None
