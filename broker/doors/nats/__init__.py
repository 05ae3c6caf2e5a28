"""The NATS client protocol as a front door to topics. It translates, and holds no rule."""
