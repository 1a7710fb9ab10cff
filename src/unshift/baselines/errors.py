"""What a method raises when it has nothing to work with."""

from unshift.errors import UnshiftError


class NotApplicableError(UnshiftError):
    """The method cannot serve this model. An evaluation says so, and carries on with the others."""
