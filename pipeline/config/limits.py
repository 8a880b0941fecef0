"""How large an event may be. Past any of these it is rejected."""

from pipeline.times import HOUR_MS

MAX_EVENT_BYTES = 1 << 20
MAX_DEPTH = 64
"""Of objects and lists inside one another, counting the event itself."""
MAX_ID_BYTES = 256
MAX_ADS = 1000
MAX_POSITION = 1_000_000

MAX_VALUES_PER_AD = 16_384
"""With its ids and its request's user and context. Each word of a text is one value, and a long integer is two."""
MAX_VALUES_PER_REQUEST = 1 << 20
"""The sum over its ads, so that the user's and the context's count once for each ad."""

MAX_AHEAD_MS = HOUR_MS
"""How far an event's time may be after its Kafka record's."""
MAX_TIME_MS = 253_402_300_799_999
"""The end of the year 9999, whatever the Kafka record says. No later time can be printed."""
