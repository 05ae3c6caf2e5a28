"""The quic-station wire protocol: no I/O, no event loop and no clock."""
