"""A node's way to its station: dialling, the login, the session and calls."""
