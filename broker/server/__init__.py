"""The station. `station.py` puts its parts together."""
