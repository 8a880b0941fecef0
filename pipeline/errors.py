"""The errors that a user can act on."""


class PctrError(Exception):
    """An error that is shown as one line, with no traceback. It names the place, the cause and the way out."""


class FormatError(PctrError):
    """Stored bytes are damaged, or in a format that this release does not know."""


class KafkaTrouble(PctrError):
    """Kafka failed or did not answer. The same call may succeed if it is tried again."""


class Reopen(KafkaTrouble):
    """Nothing has failed, but a task must be closed and reopened from its checkpoint, as it is after a failure."""
