"""Kinds of work. Each module has `async def run(job) -> Figures`, called by the worker."""
