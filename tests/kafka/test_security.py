import pytest
from confluent_kafka import KafkaError, TopicPartition
from msgspec.structs import replace

from pipeline.config.settings import Secret, Security, Settings
from pipeline.errors import PctrError
from pipeline.kafka.catalogue import catalogue
from pipeline.kafka.clients import Cluster, client_config, consumer, producer
from pipeline.kafka.topics import TopicNames, check_topics, create_topics, require_topics
from tests.support.commands import pctr, refusal
from tests.support.secured import KEY_PASSWORD, LIMITED_USER, MODES, PASSWORD

WRONG = Secret("not-the-password")


def refused(settings):
    line = refusal(pctr("topics", "check", settings=settings, timeout=15))
    assert not any(secret in line for secret in (PASSWORD, KEY_PASSWORD, WRONG))
    return line


def round_trip(settings):
    topic = TopicNames.of(settings).models
    writer = producer(settings, **{"transactional.id": f"{settings.prefix}writer"})
    writer.init_transactions(30)
    writer.begin_transaction()
    writer.produce(topic, b"there and back", b"key")
    writer.commit_transaction(10)
    reader = consumer(settings)
    reader.assign([TopicPartition(topic, 0, 0)])
    try:
        # The end of the partition can be reported before the commit marker has been written.
        while error := (record := reader.poll(10)).error():
            assert error.code() == KafkaError._PARTITION_EOF, error
        return record.value()
    finally:
        reader.close()


@pytest.mark.parametrize("mode", MODES)
def test_one_set_of_settings_serves_commands_writers_and_readers(secured, prefix, mode):
    settings = secured.settings(mode, prefix)
    created = pctr("topics", "create", "--partitions", 1, settings=settings)
    assert (created.returncode, created.stdout.count("Created"), created.stderr) == (0, len(catalogue().topics), "")
    assert check_topics(settings) == []
    assert round_trip(settings) == b"there and back"


@pytest.mark.parametrize("authority", ["stranger.pem", None], ids=["another-authority", "the-system's"])
def test_an_untrusted_certificate_is_refused(secured, prefix, authority):
    settings = secured.settings("plain", prefix, ca_file=authority and secured.file(authority))
    assert "TLS certificate is not trusted" in refused(settings)


def test_a_certificate_for_another_host_is_refused(secured, prefix):
    settings = replace(secured.settings("tls", prefix), bootstrap_servers=f"localhost:{secured.ports['TLS']}")
    assert "another host name" in refused(settings)


def test_mutual_tls_refuses_a_client_without_a_certificate(secured, prefix):
    settings = secured.settings("mutual-tls", prefix, certificate_file=None, key_file=None)
    assert "wants a TLS client certificate" in refused(settings)


@pytest.mark.parametrize("mode", ["plain", "scram-512"])
def test_a_wrong_password_is_refused_and_not_shown(secured, prefix, mode):
    assert "refused the user name or password" in refused(secured.settings(mode, prefix, password=WRONG))


def test_a_wrong_key_password_is_refused_and_not_shown(secured, prefix):
    assert "security.key_password" in refused(secured.settings("mutual-tls", prefix, key_password=WRONG))


def test_a_mechanism_that_is_not_offered_is_named(secured, prefix):
    settings = secured.settings("scram-without-tls", prefix, sasl_mechanism="PLAIN")
    assert "does not offer SASL PLAIN" in refused(settings)


@pytest.mark.parametrize(("mode", "listener"), [("plaintext", "TLS"), ("plain", "PLAINTEXT"), ("tls", "SASL")])
def test_the_wrong_protocol_is_named(secured, prefix, mode, listener):
    host = "localhost" if mode == "plaintext" else "127.0.0.1"
    settings = replace(secured.settings(mode, prefix), bootstrap_servers=f"{host}:{secured.ports[listener]}")
    assert f'does not speak Kafka with security.protocol "{settings.security.protocol}"' in refused(settings)


def test_a_user_needs_only_the_permissions_for_what_it_does(secured, prefix):
    guest = secured.settings("plain", prefix, username=LIMITED_USER)
    with pytest.raises(PctrError, match=rf"cannot describe {prefix}requests: .*permission"):
        check_topics(guest)

    secured.allow(prefix, "READ", "WRITE")
    with pytest.raises(PctrError, match=rf"cannot create {prefix}requests: .*permission"):
        create_topics(guest)

    secured.allow(prefix, "CREATE")
    create_topics(guest, partitions=1)
    require_topics(guest)
    assert ["lacks DescribeConfigs" in problem.message for problem in check_topics(guest)] == [True] * len(
        catalogue().topics
    )

    secured.allow(prefix, "DESCRIBE_CONFIGS")
    assert check_topics(guest) == []
    assert Cluster(guest).topic_id(TopicNames.of(guest).models)

    secured.allow(prefix, "WRITE", resource="TRANSACTIONAL_ID")
    secured.allow(prefix, "DESCRIBE", resource="GROUP")
    assert round_trip(guest) == b"there and back"


@pytest.mark.parametrize(
    ("security", "way_out"),
    [
        (Security(username="pctr", password=PASSWORD), 'must be "sasl_ssl"'),
        (Security(ca_file=__file__), 'must be "ssl"'),
        (Security(protocol="sasl_ssl", username="pctr"), "needs security.username and security.password"),
        (Security(protocol="ssl", certificate_file=__file__), "needs both"),
        (Security(protocol="ssl", ca_file="no-such.pem"), "no file no-such.pem"),
    ],
)
def test_security_settings_that_would_have_no_effect_are_refused(security, way_out):
    with pytest.raises(PctrError, match=way_out):
        client_config(Settings(security=security))


def test_a_password_typed_into_the_address_is_not_repeated():
    assert "must be host:port" in refused(Settings(bootstrap_servers=f"pctr:{PASSWORD}@127.0.0.1:9092"))
