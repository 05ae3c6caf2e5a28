"""Live events and requests, from their publishers to the inboxes of subscribers."""
