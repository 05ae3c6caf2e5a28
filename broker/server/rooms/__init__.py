"""The rules of conversation, and the service that applies them."""
