"""Reads the API's certificate and key."""

import ssl

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings


def context(settings: Settings) -> ssl.SSLContext | None:
    """Return the server's side of TLS 1.2 or later, or ``None`` if no certificate is set."""
    certificate, key = settings.api_tls_cert_file, settings.api_tls_key_file
    if not certificate:
        if key:
            raise InvalidConfiguration("[api] tls_key_file: it needs tls_cert_file too")
        return None
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password, OpenSSL would wait at the terminal for that of an encrypted key.
        made.load_cert_chain(certificate, key or None, password="")
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            reason = "they must be a certificate and its own unencrypted key, in PEM format"
        files = " and ".join(filter(None, [certificate, key]))
        raise InvalidConfiguration(
            f"[api] tls_cert_file, tls_key_file: cannot use {files}: {reason}"
        ) from None
    return made
