"""The certificate that a station presents on all its ports, which can change while it runs."""

import logging
from collections.abc import Callable
from pathlib import Path

from broker.server.datadir import DataDir
from broker.transport.certificates import Certificate, expiry_warning, load_certificate
from broker.transport.clock import Alarm, Clock

log = logging.getLogger(__name__)

_WARN_EVERY_SECONDS = 86_400


class ServedCertificate:
    """The operator's, from `cert` and `key`, or else the data directory's own, made for `host`."""

    def __init__(self, datadir: DataDir, host: str, cert: Path | None, key: Path | None) -> None:
        self._datadir, self._host, self._cert, self._key = datadir, host, cert, key
        self.current = self._load()
        self._ports: list[Callable[[Certificate], None]] = []
        self._reminder = Alarm(Clock.real())
        self._warn()

    def pins(self) -> tuple[str, ...]:
        """For URLs, which should outlast the promotion of a staged certificate."""
        staged = self._datadir.next_pin() if self._cert is None else None
        return (self.current.pin, staged) if staged else (self.current.pin,)

    def watch(self, present: Callable[[Certificate], None]) -> None:
        self._ports.append(present)

    def reload(self) -> None:
        """Links that are open keep what they were shown. A bad file raises, and changes nothing."""
        self.current = loaded = self._load()
        for present in self._ports:
            present(loaded)
        log.info("serving the certificate %s, valid until %s", loaded.pin, loaded.expires.date())
        self._warn()

    def close(self) -> None:
        self._reminder.cancel()

    def _load(self) -> Certificate:
        if self._cert is None:
            return self._datadir.certificate([self._host])
        return load_certificate(self._cert, self._key)

    def _warn(self) -> None:
        self.close()
        if warning := expiry_warning(self.current.expires):
            log.warning("%s", warning)
        self._reminder.set(_WARN_EVERY_SECONDS, self._warn)
