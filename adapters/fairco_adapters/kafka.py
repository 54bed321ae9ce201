"""Kafka clients, topic names, partitioning and batched sending."""

import asyncio
import contextlib
import logging
import re
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from aiokafka.helpers import create_ssl_context
from aiokafka.partitioner import murmur2

from fairco.errors import FaircoError

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 1.0
"""For clients that have nothing to flush."""
MAX_PRODUCER_BATCH_BYTES = 900_000
"""Below a broker's default message limit of 1 MB."""

Record = tuple[bytes | None, bytes | None]
"""A key and a value."""

# At DEBUG, aiokafka logs every request, and the SASL request contains the password.
logging.getLogger("aiokafka.conn").addFilter(lambda record: record.levelno > logging.DEBUG)
# It also logs each error that it retries, which a command without logging should not print.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Topics:
    """The names of one deployment's topics."""

    prefix: str = "fairco"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", self.prefix):
            raise FaircoError(
                f"the topic prefix {self.prefix!r} may contain only A-Z a-z 0-9 . _ -"
            )

    def get_name(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    @property
    def items(self) -> str:
        return self.get_name("items")

    @property
    def requests(self) -> str:
        return self.get_name("requests")

    @property
    def rankings(self) -> str:
        return self.get_name("rankings")

    @property
    def clicks(self) -> str:
        return self.get_name("clicks")

    @property
    def impressions(self) -> str:
        return self.get_name("impressions")

    @property
    def rejected(self) -> str:
        return self.get_name("rejected")


@dataclass(frozen=True)
class Connection:
    """A cluster's address and credentials. `broker` is a comma-separated list of HOST:PORT."""

    broker: str
    topics: Topics = field(default_factory=Topics)
    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sasl_mechanism: str = "PLAIN"
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[^\s/@]+:\d{1,5}", server) for server in self.servers):
            raise FaircoError("the broker must be HOST:PORT, such as 127.0.0.1:9092")
        if (self.username is None) != (self.password is None):
            raise FaircoError("SASL needs both --kafka-username and FAIRCO_KAFKA_PASSWORD")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.broker.split(",")]

    def create_ssl_context(self) -> ssl.SSLContext | None:
        if not (self.tls or self.ca_file or self.cert_file):
            return None
        files = {"cafile": self.ca_file, "certfile": self.cert_file, "keyfile": self.key_file}
        try:
            context: ssl.SSLContext = create_ssl_context(**files)
        except OSError as error:
            names = ", ".join(str(path) for path in files.values() if path)
            raise FaircoError(f"cannot use the TLS files ({names}): {error}") from None
        return context

    def get_client_options(self) -> dict[str, Any]:
        """Return arguments for any aiokafka client. They contain the password: never log them."""
        context = self.create_ssl_context()
        protocol = ("SASL_" if self.username else "") + ("SSL" if context else "PLAINTEXT")
        return {
            "bootstrap_servers": self.servers,
            "security_protocol": protocol,
            "ssl_context": context,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }

    def open_producer(
        self, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
        """Open an idempotent producer with the largest batches that a broker accepts."""
        merged_options = {
            "enable_idempotence": True,
            "max_batch_size": MAX_PRODUCER_BATCH_BYTES,
        } | options
        producer = AIOKafkaProducer(**self.get_client_options(), **merged_options)
        return self._start_client(producer, producer.stop, None)  # stopping flushes its records

    def open_consumer(
        self, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
        """Open a consumer without a group. Select its partitions with `assign`."""
        merged_options = {"enable_auto_commit": False} | options
        consumer = AIOKafkaConsumer(**self.get_client_options(), **merged_options)
        return self._start_client(consumer, consumer.stop, CLOSE_TIMEOUT_S)

    def open_admin(self) -> contextlib.AbstractAsyncContextManager[AIOKafkaAdminClient]:
        client = AIOKafkaAdminClient(**self.get_client_options())
        return self._start_client(client, client.close, CLOSE_TIMEOUT_S)

    @contextlib.asynccontextmanager
    async def _start_client(
        self, client: Any, close: Callable[[], Awaitable[None]], close_timeout_s: float | None
    ) -> AsyncIterator[Any]:
        try:
            try:
                await client.start()
            except KafkaError as error:
                raise FaircoError(
                    f"cannot connect to Kafka at {self.broker} ({type(error).__name__}); "
                    "check that it is running, and the TLS and SASL settings"
                ) from None
            yield client
        finally:
            # In a task, since aiokafka's consumer can hang here, and can both suppress a
            # cancellation and re-raise that of its own fetch task.
            closing = asyncio.ensure_future(close())
            try:
                await asyncio.wait([closing], timeout=close_timeout_s)
            finally:
                closing.cancel()
            if closing.done() and not closing.cancelled():
                closing.result()


@lru_cache(maxsize=65_536)
def compute_partition(feed: str, partition_count: int) -> int:
    """Return the partition that Java's producer selects for the key `feed`."""
    digest: int = murmur2(feed.encode())
    return (digest & 0x7FFFFFFF) % partition_count


async def wait_for_partitions(
    producer: AIOKafkaProducer, topic: str, timeout_s: float = 30
) -> list[TopicPartition]:
    """Return a topic's partitions. Waits for a worker to create it; never auto-creates it."""
    deadline = asyncio.get_running_loop().time() + timeout_s
    message, has_warned = f"there is no topic {topic}; `fairco serve --broker` creates it", False
    while not (ids := (await producer.client.fetch_all_metadata()).partitions_for_topic(topic)):
        if asyncio.get_running_loop().time() > deadline:
            raise FaircoError(message)
        if not has_warned:
            log.warning("Waiting up to %.0f s: %s", timeout_s, message)
            has_warned = True
        await asyncio.sleep(0.25)
    return [TopicPartition(topic, partition_id) for partition_id in sorted(ids)]


async def send_records(
    producer: AIOKafkaProducer,
    topic: str,
    partition: int,
    records: Iterable[Record],
    timestamps_ms: Iterable[int] | None = None,
) -> list[asyncio.Future[Any]]:
    """Queue records in order, in as few batches as fit, and return each batch's delivery future."""
    return [
        await producer.send_batch(batch, topic, partition=partition)
        for batch in _build_batches(
            producer, records, timestamps_ms or repeat(time.time_ns() // 1_000_000)
        )
    ]


def _build_batches(
    producer: AIOKafkaProducer, records: Iterable[Record], timestamps_ms: Iterable[int]
) -> Iterator[Any]:
    batch = producer.create_batch()
    for (key, value), timestamp_ms in zip(records, timestamps_ms, strict=False):
        if batch.append(key=key, value=value, timestamp=timestamp_ms) is None:
            yield batch
            batch = producer.create_batch()
            batch.append(key=key, value=value, timestamp=timestamp_ms)
    if batch.record_count():
        yield batch


class EventSender:
    """Sends encoded events to their feed's partition, keyed by the feed."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer
        self._partition_counts: dict[str, int] = {}

    async def send(self, topic: str, events: Iterable[tuple[str, bytes]]) -> None:
        """Send pairs of feed and JSON, and return once the broker has acknowledged them all."""
        if topic not in self._partition_counts:
            self._partition_counts[topic] = len(await wait_for_partitions(self._producer, topic))
        partition_count = self._partition_counts[topic]
        records: defaultdict[int, list[Record]] = defaultdict(list)
        for feed, value in events:
            records[compute_partition(feed, partition_count)].append((feed.encode(), value))
        deliveries = []
        for partition, batch in records.items():
            deliveries += await send_records(self._producer, topic, partition, batch)
        await asyncio.gather(*deliveries)
