"""What profiling raises. Each message gives the cause and the cure."""

CUT_LINE = "It is cut short in the middle of a line: copy or record it again."


class ProfileError(RuntimeError):
    """A measurement could not be made, or a report could not be read."""


class Unavailable(ProfileError):
    """This machine cannot make the measurement: a tool, a GPU or a permission is missing. The code is not at fault."""


class WrongResult(ProfileError):
    """A contender's result is wrong, so it has no speed."""


class SimulatedTime(ProfileError):
    """A speed was asked of a kernel that ran in a simulator or emulator."""
