"""Signs in to MCP servers with OAuth. The `mcp` package runs the flows and refreshes the tokens.

Only `login` opens a browser. A session uses the tokens that it left, or gets its own with client credentials.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256

import msgspec
from anyio import to_thread
from mcp.client import oauth
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

from turnlog.actors.secrets import Secrets
from turnlog.events.errors import ConfigError
from turnlog.store.keys import MasterKey
from turnlog.tools.mcp import token_keys
from turnlog.tools.mcp.config import Launch, OAuth
from turnlog.tools.paths import tokens_folder

_USER = "local"
_NOT_SHARED = (
    'and "oauth": {"shared": true} in its entry, since a session with labels or without inherit_env, '
    "such as a daemon's, would act as that user for other people"
)


class _Store:
    """Tells the masker each token that passes through a store, before any server can echo it."""

    def __init__(self, store: oauth.OAuthStore, secrets: Secrets) -> None:
        self._store, self._secrets = store, secrets

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        self._mask(key, value := await self._store.get(key))
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._mask(key, value)
        return await self._store.compare_and_set(key, expected, value, ttl)

    def _mask(self, key: oauth.StoreKey, value: str | None) -> None:
        if (
            key.kind in ("tokens", "grant_tokens")
            and value
            and (tokens := oauth.StoredTokens.model_validate_json(value).tokens)
        ):
            for token in filter(None, (tokens.access_token, tokens.refresh_token)):
                self._secrets.add_rotating(str(key), token)


class _Sealed:
    """Keeps values encrypted. One that was stored without a master key is moved here when it is first read."""

    def __init__(self, key: bytes, plain: oauth.OAuthStore) -> None:
        folder = os.path.join(tokens_folder(), sha256(key).hexdigest()[:16])
        self._store, self._plain = oauth.FileOAuthStore(folder, encryption_key=key), plain
        self.compare_and_set = self._store.compare_and_set

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        if (value := await self._store.get(key)) is not None:
            return value
        if (value := await self._plain.get(key)) is not None and await self.compare_and_set(key, None, value, None):
            await self._plain.compare_and_set(key, value, None, None)
        return await self._store.get(key)


async def auth_for(launch: Launch, secrets: Secrets, master: MasterKey) -> oauth.UserAuth | None:
    """Returns what authorises a session's requests, or None if nobody has signed in to this server."""
    if launch.has_own_authorization:
        return None
    given = launch.oauth
    if given.grant == "client_credentials":
        if not given.issuer:
            raise ConfigError(
                "its oauth needs an issuer, so that the client's secret goes nowhere else; "
                f"the server names {await _discover_issuer(launch)!r:.200}"
            )
        # Tokens are shared only by entries with the same credentials.
        account = sha256(msgspec.json.encode(given)).hexdigest()
        return _auth(launch, given.issuer, _Store(_memory_store(), secrets), account)
    if launch.uses_sign_in and (issuer := await _signed_in_issuer(launch, master)):
        return _auth(launch, issuer, _Store(await _file_store(master), secrets))
    return None


async def login(launch: Launch, master: MasterKey, scopes: Sequence[str] = ()) -> None:
    """Has the user sign in through a browser, adding `scopes` to any that they granted before."""
    if launch.oauth.grant == "client_credentials":
        raise ConfigError(f"{launch.name} uses client credentials, so it needs no sign-in")
    if launch.has_own_authorization:
        raise ConfigError(f"{launch.name} has an Authorization header, which would be sent instead: remove it first")
    store, earlier = await _file_store(master), await _signed_in_issuer(launch, master)
    issuer = launch.oauth.issuer or (launch.oauth.client_id and (earlier or await _discover_issuer(launch)))
    auth = _auth(launch, issuer, store)
    wanted = {"error": "insufficient_scope", "scope": " ".join(scopes)}
    await oauth.authorize_in_browser(auth, oauth.Challenge(server_url=launch.url, params=wanted) if scopes else None)
    tokens = await auth.get_tokens()
    assert tokens is not None
    await store.compare_and_set(_issuer_key(launch), earlier or None, tokens.authorization_server.issuer, None)


async def logout(launch: Launch, master: MasterKey) -> bool:
    """Deletes the tokens, and revokes them if the server can. Returns whether there were any."""
    if not (issuer := await _signed_in_issuer(launch, master)):
        return False
    store = await _file_store(master)
    with suppress(oauth.OAuthUnavailableError):
        await _auth(launch, issuer, store).delete_tokens()
    await store.compare_and_set(_issuer_key(launch), issuer, None, None)
    if master.secret:
        await logout(launch, MasterKey())  # or the next session would take up a sign-in that is not sealed yet
    return True


def remedy(launch: Launch, error: BaseException | None = None) -> str:
    """Says how to sign in, with the scopes that the server asked for if `error` names any."""
    challenge = error.challenge if isinstance(error, oauth.AuthorizationRequiredError) else None
    scopes = challenge.scopes if challenge and challenge.insufficient_scope else ()
    command = ["turnlog", "mcp", "login", launch.name, *(f"--scope={scope}" for scope in scopes)]
    said = f"it needs the user to sign in with `{shlex.join(command):.1000}`"
    return said if launch.uses_sign_in else f"{said}, {_NOT_SHARED}"


def _auth(launch: Launch, issuer: str, store: oauth.OAuthStore, account: str | None = None) -> oauth.UserAuth:
    given = launch.oauth
    unattended = given.grant == "client_credentials"
    scopes = given.scopes.split() if isinstance(given.scopes, str) else given.scopes
    try:
        settings = oauth.ServerSettings(
            client=_client(given, given.issuer or issuer) if given.client_id else None,
            issuer=given.issuer or None,
            grant=oauth.client_credentials if unattended else None,
            scopes=(scopes or ()) if unattended else scopes,
            redirect_uri=f"http://localhost:{given.callback_port}/callback" if given.callback_port else None,
            allow_fixed_redirect_uri=bool(given.callback_port),
        )
        app = oauth.OAuthApp(
            "turnlog",
            store=store,
            server_settings={launch.url: settings},
            client_metadata_url=given.client_metadata_url or None,
        )
        return app.auth(launch.url, user_id=_USER, account=account)
    except ValueError as error:
        raise ConfigError(f"its oauth settings are bad: {error}") from None


def _client(given: OAuth, issuer: str) -> oauth.RegisteredClient:
    signer = None
    if given.private_key:
        signer = SignedJWTParameters(
            issuer=given.client_id,
            subject=given.client_id,
            signing_key=given.private_key,
            signing_algorithm=given.signing_algorithm,
        ).create_assertion_provider()
    return oauth.RegisteredClient(
        issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None, assertion_provider=signer
    )


async def _discover_issuer(launch: Launch) -> str:
    found = await oauth.OAuthSteps().discover(oauth.StepContext(server_url=launch.url))
    return found.authorization_server.issuer


async def _signed_in_issuer(launch: Launch, master: MasterKey) -> str:
    """Returns who issued the stored tokens. A registered client's secret goes to nobody else afterwards."""
    return (os.path.isdir(tokens_folder()) and await (await _file_store(master)).get(_issuer_key(launch))) or ""


def _issuer_key(launch: Launch) -> oauth.StoreKey:
    return oauth.StoreKey(kind="issuer", context=oauth.AuthContext(server_url=launch.url, user_id=_USER))


async def _file_store(master: MasterKey) -> oauth.OAuthStore:
    """Without a master key the file is plain, since any key would lie beside it. Only the user can read its folder."""
    plain = oauth.FileOAuthStore(tokens_folder(), encryption_key=None)
    return _Sealed(await to_thread.run_sync(token_keys.key_under, master), plain) if master.secret else plain


@cache
def _memory_store() -> oauth.OAuthStore:
    return oauth.InMemoryOAuthStore()
