"""What a compiler raises."""


class CompileError(Exception):
    """The compiler refused a kernel. `file` and `line` give the first error's place, `log` all that it said."""

    def __init__(self, message: str, file: str | None = None, line: int | None = None, log: str = "") -> None:
        super().__init__(message)
        self.file, self.line, self.log = file, line, log

    def _render_traceback_(self) -> list[str]:
        from workbench import viz

        return viz.traceback_lines(self)


class ToolMissing(RuntimeError):
    """A compiler, library or driver that the request needs is not installed."""

    def _render_traceback_(self) -> list[str]:
        return [f"ToolMissing: {self}"]
