"""The kinds of operand that an automatic cross can have.

ONE is the only value of its field, and BAG one of several. An integer is crossed as the code that it may be, and also
by its SIZE. The OWNER is the advertiser, or the ad itself if it names none.
"""

from pipeline.native.kernels import inline
from pipeline.types.base_features import AD_FEATURES, CONTEXT, POSTS, TOPICS, USER, USER_ID, field_of, scope_of

USER_ONE, USER_BAG, USER_SIZE, AD_ONE, AD_BAG, AD_SIZE, CONTEXT_ONE, TOPIC, OWNER, NO_OPERAND = range(10)


@inline
def operand_of_field(word: int, values: int) -> int:
    """Returns the kind of operand of the field that `word` belongs to, given how many values the field has."""
    if scope_of(word) == USER and field_of(word) != USER_ID:
        return USER_ONE if values == 1 else USER_BAG
    if scope_of(word) == AD_FEATURES:
        return AD_ONE if values == 1 else AD_BAG
    if scope_of(word) == CONTEXT and field_of(word) != POSTS and values == 1:
        return CONTEXT_ONE
    return TOPIC if field_of(word) == TOPICS else NO_OPERAND
