import asyncio

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import NewTopic

from fairco.errors import FaircoError
from fairco_adapters.kafka import (
    Connection,
    EventSender,
    Topics,
    compute_partition,
    wait_for_partitions,
)


async def create_topic(connection, topic, partitions):
    async with connection.open_admin() as admin:
        await admin.create_topics([NewTopic(topic, partitions, 1)])


async def read_records(connection, topic, count):
    async with connection.open_producer() as producer:
        partitions = await wait_for_partitions(producer, topic)
    async with (
        connection.open_consumer(auto_offset_reset="earliest") as consumer,
        asyncio.timeout(120),
    ):
        consumer.assign(partitions)
        return [await consumer.getone() for _ in range(count)]


def test_partitioner_matches_the_java_producer(kafka, prefix):
    connection, topic = Connection(kafka.address), Topics(prefix).items
    feeds = ["default", "home", "søk", *(f"feed-{n}" for n in range(20))]
    asyncio.run(create_topic(connection, topic, 7))

    key_options = "--reader-property", "parse.key=true"
    kafka.run_console_producer(topic, [f"{feed}\t{{}}" for feed in feeds], *key_options)

    records = asyncio.run(read_records(connection, topic, len(feeds)))
    assert {r.key.decode(): r.partition for r in records} == {
        f: compute_partition(f, 7) for f in feeds
    }


def test_batches_arrive_in_order_over_tls_and_sasl(secure_kafka, prefix):
    credentials = {"username": secure_kafka.username, "password": secure_kafka.password}
    connection = Connection(
        secure_kafka.tls_address, Topics(prefix), ca_file=secure_kafka.ca_file, **credentials
    )
    values = [b"%d" % n + b" " * 1000 for n in range(3000)]

    async def send_and_read():
        await create_topic(connection, connection.topics.clicks, 2)
        async with connection.open_producer() as producer:
            await EventSender(producer).send(
                connection.topics.clicks, [("home", v) for v in values]
            )
        return await read_records(connection, connection.topics.clicks, len(values))

    assert [record.value for record in asyncio.run(send_and_read())] == values


def test_wrong_password_raises_without_logging_it(secure_kafka, caplog):
    caplog.set_level("DEBUG")
    connection = Connection(
        secure_kafka.sasl_address, username=secure_kafka.username, password="hunter2"
    )

    with pytest.raises(FaircoError, match="SASL") as raised:
        asyncio.run(read_records(connection, "any", 1))

    assert "hunter2" not in f"{connection!r} {raised.value} {caplog.text}"


def test_missing_topic_error_names_the_serve_command(kafka, prefix, caplog):
    async def get_partitions():
        async with Connection(kafka.address).open_producer() as producer:
            await wait_for_partitions(producer, prefix, timeout_s=3)

    with pytest.raises(FaircoError, match="fairco serve"):
        asyncio.run(get_partitions())

    assert caplog.text.count("Waiting up to 3 s: there is no topic") == 1


@pytest.mark.parametrize("broker", ["", "localhost", "kafka://a:1", "me:secret@a:1", "a:1,"])
def test_malformed_broker_address_raises(broker):
    with pytest.raises(FaircoError, match="HOST:PORT"):
        Connection(broker)


def test_consumer_that_hangs_on_stop_does_not_block_its_caller(kafka, monkeypatch):
    stop_consumer, calls = AIOKafkaConsumer.stop, []

    async def stop_and_hang(consumer):
        calls.append("stop")
        await stop_consumer(consumer)
        await asyncio.Event().wait()

    async def open_and_close():
        async with asyncio.timeout(60), Connection(kafka.address, Topics("any")).open_consumer():
            calls.append("open")

    monkeypatch.setattr(AIOKafkaConsumer, "stop", stop_and_hang)

    asyncio.run(open_and_close())

    assert calls == ["open", "stop"]
