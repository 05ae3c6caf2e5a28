"""The station: sessions, routing, inboxes and access."""
