"""QUIC links over our own UDP socket driver, on either engine."""
