"""What the owner's console asks of a station, beyond the operations of each feature."""
