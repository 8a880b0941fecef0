"""The errors that a user can act on."""


class PctrError(Exception):
    """Shown as one line, with no traceback. It names the place, the cause and the way out."""


class FormatError(PctrError):
    """Stored bytes are damaged, or in a format that this release does not know."""


class KafkaTrouble(PctrError):
    """Kafka failed or did not answer, and might not if it were tried again."""


class Reopen(KafkaTrouble):
    """Nothing is wrong, but a task needs what follows a failure: to be opened again, from its checkpoint."""
