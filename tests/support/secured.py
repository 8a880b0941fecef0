"""A real Kafka with a listener for each way of securing a cluster, and access control on all of them."""

import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from msgspec.structs import replace

from pipeline.config.settings import Secret, Security, Settings
from pipeline.kafka.clients import client_config
from pipeline.kafka.local_broker import LocalBroker
from pipeline.system.processes import free_port
from tests.support.programs import require

PASSWORD = Secret("correct-horse-battery")
KEY_PASSWORD = Secret("staple-of-the-key")

MODES = ("tls", "mutual-tls", "plain", "scram-256", "scram-512", "scram-without-tls")
LIMITED_USER = "guest"
"""Signs in with PLAIN, and may do only what `SecuredKafka.allow` has allowed."""

_LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASL": "SASL_SSL",
    "CLEAR": "SASL_PLAINTEXT",
}


@dataclass
class SecuredKafka:
    certificates: Path
    ports: dict[str, int]

    def settings(self, mode, prefix, **security):
        """Settings that connect in one of `MODES`, or in "plaintext". Keywords change the security section."""
        tls = {"ca_file": self.file("ca.pem")}
        identity = {"certificate_file": self.file("client.pem"), "key_file": self.file("client.key")}
        login = {"username": "pctr", "password": PASSWORD}
        listener, section = {
            "plaintext": ("PLAINTEXT", Security()),
            "tls": ("TLS", Security(protocol="ssl", **tls)),
            "mutual-tls": ("MUTUAL", Security(protocol="ssl", key_password=KEY_PASSWORD, **tls, **identity)),
            "plain": ("SASL", Security(protocol="sasl_ssl", **tls, **login)),
            "scram-256": ("SASL", Security(protocol="sasl_ssl", sasl_mechanism="SCRAM-SHA-256", **tls, **login)),
            "scram-512": ("SASL", Security(protocol="sasl_ssl", sasl_mechanism="SCRAM-SHA-512", **tls, **login)),
            "scram-without-tls": (
                "CLEAR",
                Security(protocol="sasl_plaintext", sasl_mechanism="SCRAM-SHA-512", **login),
            ),
        }[mode]
        address = f"127.0.0.1:{self.ports[listener]}"
        return Settings(bootstrap_servers=address, prefix=prefix, security=replace(section, **security))

    def file(self, name):
        """ca.pem signed broker.pem (for 127.0.0.1 only) and client.pem. stranger.pem signed only itself."""
        return str(self.certificates / name)

    def admin(self):
        return AdminClient(client_config(self.settings("plaintext", "")))

    def allow(self, name_prefix, *operations, resource="TOPIC"):
        """Lets `LIMITED_USER` do these to whatever has a name that starts so."""
        admin = self.admin()
        who = (ResourceType[resource], name_prefix, ResourcePatternType.PREFIXED, f"User:{LIMITED_USER}", "*")
        rules = [AclBinding(*who, AclOperation[operation], AclPermissionType.ALLOW) for operation in operations]
        for answer in admin.create_acls(rules).values():
            answer.result()
        # The controller answers a moment before the broker has applied the change.
        time.sleep(0.3)


@contextmanager
def secured_kafka(folder):
    kafka = SecuredKafka(folder, {listener: free_port() for listener in _LISTENERS})
    _make_certificates(folder)
    plain = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in kafka.ports.items()),
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in _LISTENERS.items()),
        "controller.quorum.voters": f"1@127.0.0.1:{kafka.ports['CONTROLLER']}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": (folder / "broker.key").read_text(),
        "ssl.keystore.certificate.chain": (folder / "broker.pem").read_text(),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": kafka.file("ca.pem"),
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": f'{plain} user_pctr="{PASSWORD}" user_guest="{PASSWORD}";',
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.clear.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:pctr;User:CN=client",
    }
    with LocalBroker(folder / "kafka", kafka.ports["PLAINTEXT"], properties):
        admin = kafka.admin()
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion("pctr", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            admin.alter_user_scram_credentials([user])["pctr"].result()
        while len(admin.describe_user_scram_credentials().result()["pctr"].scram_credential_infos) < 2:
            time.sleep(0.05)
        yield kafka


def _make_certificates(folder):
    openssl = require("openssl")

    def make(name, *options):
        key = ["-newkey", "rsa:2048", "-keyout", f"{name}.key"]
        command = [openssl, "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.pem", *key]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=critical,CA:FALSE"]
    # Python refuses an authority without this extension from 3.13 on.
    make("ca", "-nodes", "-addext", "keyUsage=critical,keyCertSign")
    make("stranger", "-nodes")
    make("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
