"""Streams: durable logs of topics, and the consumer groups that work through them."""
