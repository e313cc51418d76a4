"""How long-running work tells its caller what is going on."""


class Listener:
    """Ignores everything. The command line has a subclass that prints."""

    def notice(self, message: str) -> None:
        """Something that the user should know, but that is no result."""

    def progress(self, task: str, done: int, total: int, *, in_bytes: bool = False) -> None:
        """`done` out of `total` steps of a task are finished."""
