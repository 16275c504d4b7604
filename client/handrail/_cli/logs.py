"""Configures logging. A command that shows a conversation logs to a file, not to the screen."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from handrail_schemas.formats.url_credentials import without_logins
from handrail_schemas.limits import MIB


def to_stderr() -> None:
    _install(logging.StreamHandler())


def to_file(home: Path) -> None:
    logging.raiseExceptions = False  # a full disk is reported elsewhere, in one line
    _install(
        RotatingFileHandler(home / "handrail.log", maxBytes=8 * MIB, backupCount=1, delay=True)
    )


class _LoginStrippingFormatter(logging.Formatter):
    """Removes logins from URLs, because a library that cannot reach a proxy logs its URL."""

    def format(self, record: logging.LogRecord) -> str:
        return without_logins(super().format(record))


def _install(handler: logging.Handler) -> None:
    handler.setFormatter(_LoginStrippingFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("handrail").setLevel(logging.INFO)
