"""Turns what librdkafka reports about a failure into a cause and a way out."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble, PctrError

_SILENCE = "it is unreachable, or does not answer. Check --bootstrap-servers, security.protocol and the network"
# librdkafka's codes are too coarse to tell these apart. The first pattern that matches wins.
_DIAGNOSES = (
    (r"ssl\.ca\.location failed", "security.ca_file holds no certificate. It must be PEM"),
    (r"ssl\.certificate\.location failed", "security.certificate_file holds no certificate. It must be PEM"),
    (
        r"ssl\.key\.location failed|Private key check",
        "security.key_file cannot be used. It must be the PEM key of security.certificate_file, "
        "with security.key_password if it is encrypted",
    ),
    (
        r"certificate verify failed",
        "its TLS certificate is not trusted, has expired or is for another host name. "
        "Check security.ca_file, and use the name that is on the certificate",
    ),
    (
        r"alert (bad certificate|certificate|unknown ca)",
        "it wants a TLS client certificate that it trusts. Check security.certificate_file and security.key_file",
    ),
    (
        r"Unsupported SASL mechanism",
        "it does not offer SASL {security.sasl_mechanism}. Check security.sasl_mechanism",
    ),
    (
        r"Authentication failed|authentication error",
        "it refused the user name or password. Check security.username and security.password",
    ),
    (r"Failed to resolve", "its host name is not known. Check --bootstrap-servers"),
    (
        # "localhost" is also tried over IPv6, where a refusal says nothing about a broker that listens on IPv4.
        r"(ipv4#|\]:\d+/).*Connection refused",
        "it is unreachable: nothing listens there. Start one with `pctr broker`, or check --bootstrap-servers",
    ),
    (r"No route to host|ipv4#.*unreachable|timed out", _SILENCE),
    (
        # A broker that expects TLS or SASL just hangs up, which is reported only as its being down.
        r"Disconnected|SSL|SASL|Invalid response size|brokers are down",
        'it does not speak Kafka with security.protocol "{security.protocol}". Check that setting, and the port',
    ),
)


class MissingTopic(PctrError):
    """A topic does not exist. Someone may yet create it, so workers wait."""


def is_refusal(error: KafkaError) -> bool:
    """Decides whether the broker was reached, and trying again would change nothing."""
    return error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)


def one_line(error: KafkaError) -> str:
    return " ".join(error.str().removeprefix("Broker: ").removeprefix("Local: ").split()).rstrip(".")


def connection_error(settings: Settings, errors: Sequence[KafkaError]) -> PctrError:
    reported = "\n".join(error.str() for error in errors)
    unusable = [one_line(error) for error in errors if error.code() == KafkaError._INVALID_ARG]
    diagnoses = (text.format(security=settings.security) for sign, text in _DIAGNOSES if re.search(sign, reported))
    diagnosis = next(diagnoses, unusable[0] if unusable else _SILENCE)
    return KafkaTrouble(f"Cannot connect to Kafka at {settings.bootstrap_servers}: {diagnosis}.")


def failure(settings: Settings, purpose: str, error: KafkaError) -> PctrError:
    message = f"Kafka at {settings.bootstrap_servers}: cannot {purpose}: {one_line(error)}."
    if "AUTHORIZATION" in error.name():
        return PctrError(f"{message} Ask the cluster's owner for that permission.")
    return KafkaTrouble(message)


@contextmanager
def reporting(settings: Settings, purpose: str) -> Iterator[None]:
    """Turns a `KafkaException` into a `PctrError` that says "cannot <purpose>"."""
    try:
        yield
    except KafkaException as error:
        raise failure(settings, purpose, error.args[0]) from None
