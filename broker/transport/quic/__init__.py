"""The link on QUIC: the UDP driver, both ends of the handshake, and an adapter for each engine."""
