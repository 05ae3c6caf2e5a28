"""Many stations as one mesh: live traffic crosses NATS, and all that is durable is in the store."""
