"""All that is durable, behind one small interface."""
