"""Certificates for Dask's TLS: the user's own, or a pair that lasts as long as one cluster."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distridge.errors import DistridgeError, import_extra

FILES = ("ca_file", "cert", "key")
ROLES = ("client", "scheduler", "worker")


def given_files(tls: Any, base: Path) -> dict[str, str]:
    """Absolute paths of the three files, once they are known to load."""
    if not isinstance(tls, Mapping) or set(tls) != set(FILES):
        raise DistridgeError(
            "TLS needs three files: ca_file, cert and key (--tls-ca-file, --tls-cert and --tls-key on the command "
            "line)."
        )
    files = {name: str(base / Path(str(tls[name])).expanduser()) for name in FILES}
    try:
        ssl.create_default_context(cafile=files["ca_file"]).load_cert_chain(files["cert"], files["key"])
    except OSError as error:
        raise DistridgeError(
            f"The TLS files {', '.join(files.values())} did not load ({error}). They must be PEM files: the "
            "authority's certificate, a certificate that it signed, and the key of that one."
        ) from error
    return files


def temporary_texts(extra: str) -> dict[str, str]:
    """The contents of the three files, newly made."""
    from distributed import Security

    import_extra("cryptography", extra)
    made = Security.temporary().get_tls_config_for_role("worker")
    return {name: made[name] for name in FILES}


def security(files: Mapping[str, str]) -> Any:
    """Dask's `Security` for every role, which refuses unencrypted connections."""
    from distributed import Security

    pairs = {f"tls_{role}_{name}": files[name] for role in ROLES for name in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=files["ca_file"], **pairs)


def settings(files: Mapping[str, str]) -> dict[str, Any]:
    """The same as Dask settings, for code that takes no `Security`."""
    pairs = {f"distributed.comm.tls.{role}.{name}": files[name] for role in ROLES for name in ("cert", "key")}
    return {"distributed.comm.require-encryption": True, "distributed.comm.tls.ca-file": files["ca_file"], **pairs}
