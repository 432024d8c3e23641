"""The exceptions that stand for XLA's status codes."""


class XlaError(Exception):
    """Base of every error that xlacore raises."""

    names_source = False  # Whether the message has the line of the user's source that it is about.


class InvalidArgumentError(XlaError, ValueError):
    """A program, shape or value breaks a rule."""


class NotFoundError(XlaError, LookupError):
    """A handle or a name refers to nothing."""


class FailedPreconditionError(XlaError):
    """The call is valid, but not in the present state."""


class ResourceExhaustedError(XlaError, MemoryError):
    """Memory, devices or a stated limit ran out."""


class UnimplementedError(XlaError, NotImplementedError):
    """The program is valid, but uses something that xlacore does not support."""


class DeadlineExceededError(XlaError, TimeoutError):
    """A wait timed out."""


class CancelledError(XlaError):
    """The execution was cancelled."""


class UnavailableError(XlaError):
    """A platform or a server cannot be reached."""


class UnauthenticatedError(XlaError):
    """A server refused the token."""


class InternalError(XlaError):
    """xlacore broke one of its own invariants."""
