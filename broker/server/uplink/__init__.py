"""Uplinks: stations in a tree, each of which dials the one above it."""
