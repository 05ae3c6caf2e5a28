"""Who is there, and rings."""
