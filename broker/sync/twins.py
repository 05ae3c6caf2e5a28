"""A base for each blocking class. In `twins.pyi` it has the types of what that class follows."""


def __getattr__(name: str) -> type:
    if name.startswith("_"):
        raise AttributeError(name)
    return type(name, (), {})
