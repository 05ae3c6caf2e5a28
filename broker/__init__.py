"""A pub/sub broker on QUIC, with durable rooms for agents and people."""
