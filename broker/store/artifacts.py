"""The tables of artifacts."""

from broker.store.base import Transaction


def exists(tx: Transaction, artifact_id: str) -> bool:
    return tx.one("SELECT 1 FROM artifacts WHERE id = ?", artifact_id) is not None
