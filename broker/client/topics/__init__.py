"""Publishing, subscriptions, requests and services."""
