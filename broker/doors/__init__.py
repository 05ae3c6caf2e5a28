"""The ways into a station besides sessions. A door translates, and holds no rule."""
