"""The TLS settings of the extender's server."""

import ssl
from pathlib import Path

from scheduler.errors import InputError


def server_context(certificate: Path | None, key: Path | None, client_ca: Path | None) -> ssl.SSLContext | None:
    if not (certificate or key or client_ca):
        return None
    if not (certificate and key):
        raise InputError("TLS needs both --tls-cert-file and --tls-private-key-file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # Or OpenSSL would prompt for one.
    except OSError as error:
        raise InputError(f"cannot use {certificate} and {key} as a certificate and its key: {error}") from error
    if client_ca:
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise InputError(f"cannot use {client_ca} as a client CA: {error}") from error
        # The kubelet's probes have no certificate, so the handshake takes its absence and the verbs do not.
        context.verify_mode = ssl.CERT_OPTIONAL
    return context
