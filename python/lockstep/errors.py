"""The backend's exceptions. The text of each is the whole diagnosis."""

from torch.distributed import DistBackendError


class Error(DistBackendError):
    """Any failure of the backend."""


class ArgumentError(Error, ValueError):
    """This rank's call was invalid. Its peers get a MismatchError that quotes the reason."""


class MismatchError(Error):
    """The ranks made different calls. No output has changed, and the group is still usable."""


class DriftError(Error):
    """The replicas of a watched model differ. The group is still usable."""


class PeerError(Error):
    """Another rank failed, died or left. The group is no longer usable."""


class DeadlineError(Error, TimeoutError):
    """A deadline passed. Unless it was that of Work.wait, the group is no longer usable."""


class DeadlockError(Error):
    """Ranks wait for each other in a cycle. Their groups are no longer usable."""
