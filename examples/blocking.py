"""The blocking client, and a slow reader's losses. Start `station serve` first."""

from broker.sync import connect

with connect() as node:
    readings = node.subscribe("readings")
    for number in range(1000):
        node.publish("readings", number)
    node.flush()
    print(f"{readings.pending} waiting, {readings.dropped} dropped")
    print("the oldest was kept:", readings.get(timeout=5).payload)
