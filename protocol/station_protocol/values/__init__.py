"""Between Python's richer values and the plain ones that msgpack carries.

A value travels with no trace of its class, so that any language can read it, and only the reader's
`type` says what to make of it. A class can hide, rename or rewrite its fields in endless ways, so
the sender reads each value back as its reader would, and refuses one that comes out changed.

NumPy and pydantic are looked up among the modules that the program has loaded, and never imported.
"""

from station_protocol.values.reading import Convert, converter
from station_protocol.values.sending import to_plain

__all__ = ["Convert", "converter", "to_plain"]
