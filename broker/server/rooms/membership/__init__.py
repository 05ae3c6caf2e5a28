"""Who is in a room, and what steers it."""
