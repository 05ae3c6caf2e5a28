"""The commands on rooms and the work in them."""
