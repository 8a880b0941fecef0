"""The limits on an event. One that exceeds any of them is rejected."""

from pipeline.times import HOUR_MS

MAX_EVENT_BYTES = 1 << 20
MAX_DEPTH = 64
"""How deeply objects and lists may be nested, counting the event itself."""
MAX_ID_BYTES = 256
MAX_ADS = 1000
MAX_POSITION = 1_000_000

MAX_VALUES_PER_AD = 16_384
"""This includes the ids, the user and the context. Each word of a text is one value, and a long integer is two."""
MAX_VALUES_PER_REQUEST = 1 << 20
"""This is the sum over the ads, so the values of the user and the context count once for each ad."""

MAX_AHEAD_MS = HOUR_MS
"""How far an event's time may be after its Kafka record's timestamp."""
MAX_TIME_MS = 253_402_300_799_999
"""No event may be after the year 9999, whatever its Kafka timestamp, because no later time can be printed."""
