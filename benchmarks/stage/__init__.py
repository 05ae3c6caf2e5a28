"""The servers and networks that a row needs, all started and stopped by the harness."""
