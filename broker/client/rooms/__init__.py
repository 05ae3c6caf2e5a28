"""Talking and working in rooms."""
