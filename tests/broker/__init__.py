"""A real Apache Kafka broker: one KRaft node on loopback, from jars cached outside the tree."""

import base64
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from support.maven import jars

POM = Path(__file__).with_name("pom.xml")
USER, PASSWORD = "monitor", "not-a-real-secret"

PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=127.0.0.1:{controller}
listeners=PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure},\
CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure},\
CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs={home}/data
num.partitions=4
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
ssl.keystore.location={home}/keys.p12
ssl.keystore.type=PKCS12
ssl.keystore.password={password}
sasl.enabled.mechanisms=PLAIN,OAUTHBEARER
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="broker";
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
"""


def missing_tools():
    return [tool for tool in ("java", "keytool", "mvn") if not shutil.which(tool)]


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Broker:
    """Listens in plain text on `address`, and with SASL over TLS on `secure_address`."""

    def __init__(self, home, port=None):
        self.home = Path(home)
        plain, secure, controller = free_ports(3)
        self.port = port or plain
        self.address, self.secure_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure}"
        self.certificate = self.home / "certificate.pem"
        self.log = self.home / "broker.log"
        self.process = None
        self._properties = self.home / "server.properties"
        ports = {"plain": self.port, "secure": secure, "controller": controller}
        self._properties.write_text(
            PROPERTIES.format(home=self.home, user=USER, password=PASSWORD, **ports)
        )
        self._java = ["java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars(POM)}/*"]
        self._make_certificate()
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = ["--standalone", f"--cluster-id={cluster}", "-c", self._properties]
        self._run(*self._java, "kafka.tools.StorageTool", "format", *options)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            command = [*self._java, "kafka.Kafka", self._properties]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.home)
        deadline = time.monotonic() + 120
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.2)

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def stopped(self):
        """Each restart elects every partition's leader anew, in a later epoch."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    def folder(self, topic, partition):
        return self.home / "data" / f"{topic}-{partition}"

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address)

    def new_topic(self, prefix, partitions, **configs):
        name = f"{prefix}-{uuid.uuid4().hex[:8]}"
        configs = {key.replace("_", "."): value for key, value in configs.items()}
        with self.admin() as admin:
            settings = {"num_partitions": partitions, "configs": configs}
            admin.create_topics({name: settings}, wait_for_metadata=True)
        return name

    def producer(self, **options):
        return KafkaProducer(bootstrap_servers=self.address, linger_ms=20, **options)

    def _answers(self):
        try:
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
            KafkaConsumer(bootstrap_servers=self.address, bootstrap_timeout_ms=10_000).close()
        except (OSError, KafkaError):
            return False
        return True

    def _make_certificate(self):
        store = ["-keystore", self.home / "keys.p12", "-storepass", PASSWORD, "-alias", "broker"]
        subject = ["-dname", "CN=127.0.0.1", "-ext", "SAN=ip:127.0.0.1"]
        self._run("keytool", "-genkeypair", "-keyalg", "EC", *subject, *store)
        self._run("keytool", "-exportcert", "-rfc", "-file", self.certificate, *store)

    def _run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.home)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
