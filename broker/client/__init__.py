"""The client library: nodes, subscriptions and rooms."""
