"""The certificate that a station presents on all its ports, which can change while it runs."""

import asyncio
import logging
from collections.abc import Callable

from broker.transport.certificates import Certificate, expiry_warning

log = logging.getLogger(__name__)

_WARN_EVERY_SECONDS = 86_400


class ServedCertificate:
    def __init__(self, load: Callable[[], Certificate]) -> None:
        self.current = load()
        self._load = load
        self._ports: list[Callable[[Certificate], None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._warn()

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
        if self._timer is not None:
            self._timer.cancel()

    def _warn(self) -> None:
        self.close()
        if warning := expiry_warning(self.current.expires):
            log.warning("%s", warning)
        self._timer = asyncio.get_running_loop().call_later(_WARN_EVERY_SECONDS, self._warn)
