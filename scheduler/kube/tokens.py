"""The Authorization header for a token, a token file, a password or an auth-provider."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from scheduler.errors import InputError
from scheduler.kube.kubeconfig import ProviderEntry, Target

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 30.0


class Tokens:
    def __init__(self, target: Target) -> None:
        self._user, self._entry = target.user, target.provider_entry
        self._in_file = self._entry.read() if self._entry else {}

    async def header(self) -> str:
        """Empty if the user has none of these. Raises InputError."""
        user = self._user
        if not user.keys() & {"token", "tokenFile", "username", "auth-provider"}:
            return ""
        provider = user.get("auth-provider", {}).get("name", "oidc")
        if provider not in ("oidc", "gcp"):
            raise InputError(f"auth-provider {provider!r} is not supported; use its exec plugin")
        if self._entry:
            self._take_newer(self._entry)
        try:
            is_plain = "auth-provider" not in user and user.keys() & {"token", "tokenFile"}
            scheme, _, secret = (self._plain() if is_plain else await self._by_library()).partition(" ")
        except Exception as error:  # The library raises many kinds, and their messages can quote the user's entry.
            if isinstance(error, OSError) and error.filename:
                raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
            source = f"auth-provider {provider}" if "auth-provider" in user else "the user's entry"
            raise InputError(f"cannot get a token from {source} ({type(error).__name__})") from None
        if not secret.strip():
            raise InputError(
                f"tokenFile {user['tokenFile']} is empty" if "tokenFile" in user else "the user has no secret"
            )
        return f"{scheme} {secret.strip()}"

    def _plain(self) -> str:
        """As in client-go, a token file outranks a token."""
        user = self._user
        return f"Bearer {Path(user['tokenFile']).read_text() if 'tokenFile' in user else user['token']}"

    async def _by_library(self) -> str:
        # Imported only here: the library loads some 800 model modules, which takes half a second.
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        config = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": ""}}],  # The loader insists on one.
            "users": [{"name": "only", "user": {key: value for key, value in self._user.items() if key != "exec"}}],
        }
        persister = (lambda _: self._save(entry)) if (entry := self._entry) else None
        loader = KubeConfigLoader(config, active_context="only", config_persister=persister)
        await asyncio.wait_for(loader.load_and_set(Configuration()), _REFRESH_SECONDS)
        return getattr(loader, "token", "")

    @property
    def _held(self) -> dict[str, Any]:
        """The library refreshes the tokens in this mapping."""
        held: dict[str, Any] = self._user["auth-provider"]["config"]
        return held

    def _take_newer(self, entry: ProviderEntry) -> None:
        """A refresh token may work only once, so one that kubectl has saved since replaces ours."""
        if (in_file := entry.read()) and in_file != self._in_file:
            self._in_file = in_file
            self._held.update(in_file)

    def _save(self, entry: ProviderEntry) -> None:
        try:
            entry.write(self._held)
            self._in_file = entry.read()
        except InputError as error:
            log.warning("Cannot save the refreshed tokens, so you may have to log in again: %s", error)
