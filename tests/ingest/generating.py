"""Random events, random spellings of them, random damage, and a strict JSON parser to compare with."""

import json
from decimal import Decimal

from tests.ingest.parsing import NOW_MS

_LETTERS = 'abcXYZ 019.,"\\/\b\f\n\r\t\0\x7f\x80éßΣςЖ\u07ff\u0800ไ東京\ud7ff\ue000ａ\uffff\U00010000🚲\U0010ffff'
_NAMES = ["a", "b", "a.b", "", "é", "interests", "posts", "ad_id", "text"]
_FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\/-+.eE019utfn \t\r\n\0\x1f\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff'),
    *rb"true false null NaN Infinity 1e999 -0 0x1 \u \u00 \ud83d \ude00 \ud83d\ude00 \uD83D\u0041 [] {} //".split(),
    *b"\xc0\x80 \xe0\x9f\xbf \xed\xa0\x80 \xf0\x8f\xbf\xbf \xf4\x90\x80\x80 \xef\xbb\xbf \xe6\x9d".split(b" "),
]


def any_text(random, shortest=0):
    return "".join(random.choices(_LETTERS, k=random.randint(shortest, 12)))


def any_number(random):
    digits = random.randrange(10 ** random.choice([1, 3, 9, 10, 18, 19, 30]))
    return Decimal(f"{random.choice('+-')}{digits}e{random.choice([0, 0, 0, 1, -1, -3, -20, 20, -330, 250])}")


def any_value(random, depth=3):
    match random.randrange(6 if depth else 4):
        case 0:
            return random.choice([None, True, False])
        case 1:
            return any_text(random)
        case 2 | 3:
            return any_number(random)
        case 4:
            return [any_value(random, depth - 1) for _ in range(random.randrange(4))]
    return any_object(random, depth - 1)


def any_object(random, depth=3):
    return {name: any_value(random, depth) for name in random.sample(_NAMES, random.randrange(5))}


def any_id(random):
    return any_text(random, 1) if random.random() < 0.5 else Decimal(random.randrange(-10, 10 ** random.randint(1, 15)))


def any_event(random):
    """Returns an event that is valid both as a request and as a callback."""

    def some(**members):
        return {name: value for name, value in members.items() if random.random() < 0.6}

    def any_ad():
        prose = {name: any_value(random, 1) for name in ("text", "topics", "keywords", "unknown")}
        numbers = {"position": Decimal(random.randrange(50)), "bid": any_number(random), "pctr": any_number(random)}
        return some(advertiser_id=any_id(random), features=any_object(random), **prose, **numbers)

    return {
        **{name: any_id(random) for name in ("request_id", "user_id", "ad_id")},
        "timestamp": random.choice(
            [
                Decimal(NOW_MS * 10**6 - random.randrange(10**15)).scaleb(-3 * random.randrange(4)),
                "2026-09-21T14:13:20Z",
            ]
        ),
        "ads": [{"ad_id": any_id(random), **any_ad()} for _ in range(random.randrange(4))],
        **some(user=any_object(random), context=any_object(random), arm=any_id(random), kind=any_text(random)),
    }


def any_spelling(random, value):
    return _spelled(random, value).encode()


def _spelled(random, value):
    if isinstance(value, dict):
        members = random.sample(list(value.items()), len(value))
        text = "{" + ",".join(f"{_spelled(random, key)}:{_spelled(random, item)}" for key, item in members) + " }"
    elif isinstance(value, list):
        text = "[" + ",".join(_spelled(random, item) for item in value) + "]"
    elif isinstance(value, str):
        text = '"' + "".join(_spelled_letter(random, letter) for letter in value) + '"'
    else:
        text = _spelled_number(random, value) if isinstance(value, Decimal) else json.dumps(value)
    before, after = random.choices(["", "", "", " ", "\t", "\r\n"], k=2)
    return before + text + after


def _spelled_letter(random, letter):
    if random.random() < 0.8:
        return "\\/" if letter == "/" and random.random() < 0.5 else json.dumps(letter, ensure_ascii=False)[1:-1]
    units = letter.encode("utf-16-be").hex(" ", 2).split()
    return "".join("\\u" + random.choice([unit, unit.upper()]) for unit in units)


def _spelled_number(random, number):
    sign, digits, exponent = number.as_tuple()
    power = random.choice([0, 0, exponent, random.randint(-25, 25)])
    text = format(Decimal((sign, digits, exponent - power)), "f")
    if zeros := "0" * random.choice([0, 0, 1, 20]):
        text += zeros if "." in text else f".{zeros}"
    return text + (random.choice("eE") + format(power, random.choice(["d", "+04d"])) if power else "")


def damaged(random, text):
    for _ in range(random.randint(1, 2)):
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 0, 1, 1, 2, len(text)])
        text = text[:start] + random.choice([b"", random.choice(_FRAGMENTS), random.choice(_FRAGMENTS)]) + text[end:]
    return text


def is_json(text):
    """RFC 8259 in UTF-8, with numbers of any size and no half of a surrogate pair."""

    def refuse(constant):
        raise ValueError(constant)

    try:
        value = json.loads(text.decode(), parse_int=str, parse_float=str, parse_constant=refuse, object_pairs_hook=list)
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True
