"""OpenID Connect's code flow. The state, nonce and PKCE verifier are all derived from one secret in a cookie."""

import hmac
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from joserfc.errors import JoseError
from requests import RequestException

from joulebook.interfaces.web.sign_in_settings import SignInSettings
from joulebook.support import http
from joulebook.support.errors import Forbidden, Unauthenticated, Unavailable

log = logging.getLogger(__name__)

CALLBACK = "/sign-in/oidc/callback"
ALGORITHMS = "id_token_signing_alg_values_supported"
TIMEOUT_S = 10
Claims = dict[str, Any]


class _Session(OAuth2Session, http.Session):  # type: ignore[misc]
    def client_auth(self, auth_method: str) -> Any:
        """RFC 6749, section 2.3.1, has the id and secret form-encoded before they go into Basic. Authlib does not."""
        if auth_method != "client_secret_basic":
            return super().client_auth(auth_method)
        return self.client_auth_class(quote(self.client_id, safe=""), quote(self.client_secret, safe=""), auth_method)


class _Client(OAuth2Mixin, OpenIDMixin, BaseApp):  # type: ignore[misc]
    client_cls = _Session


@lru_cache(maxsize=1)  # it keeps the provider's description and keys, and fetches the keys again when they change
def _client(settings: SignInSettings) -> _Client:
    client = _Client(
        framework=None,
        issuer=settings.oidc_issuer,
        server_metadata_url=f"{str(settings.oidc_issuer).rstrip('/')}/.well-known/openid-configuration",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value(),
        client_kwargs={"scope": settings.oidc_scopes, "code_challenge_method": "S256", "default_timeout": TIMEOUT_S},
    )
    described = client.load_server_metadata()
    if (issuer := described.get("issuer")) != settings.oidc_issuer:
        raise Unavailable(f"an admin must check JOULEBOOK_OIDC_ISSUER: the provider calls itself {issuer}")
    described[ALGORITHMS] = [name for name in described.get(ALGORITHMS, []) if name != "none"] or ["RS256"]
    return client


def _derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def state_of(secret: str) -> str:
    return _derived(secret, "state")


def authorization_url(settings: SignInSettings, secret: str) -> str:
    values = {name: _derived(secret, name) for name in ("state", "nonce", "code_verifier")}
    with _explained():
        return str(_client(settings).create_authorization_url(f"{settings.public_url}{CALLBACK}", **values)["url"])


def claims(settings: SignInSettings, secret: str, answer: Mapping[str, str]) -> Claims:
    """Finish a sign-in, and return the provider's claims about the user. `answer` is the callback's query."""
    if not secret or not hmac.compare_digest(answer.get("state", "").encode(), state_of(secret).encode()):
        raise Unauthenticated("this sign-in was not started in this browser, or took too long; start again")
    if answer.get("iss", settings.oidc_issuer) != settings.oidc_issuer:  # RFC 9207
        raise Unauthenticated("this answer is from another identity provider")
    if "code" not in answer:
        raise Unauthenticated(f"the identity provider did not sign you in: {answer.get('error', 'no reason'):.80}")
    expected = {"iss": settings.oidc_issuer, "aud": settings.oidc_client_id}
    checks = {name: {"essential": True, "values": [value]} for name, value in expected.items()}
    with _explained():
        client = _client(settings)
        token = client.fetch_access_token(
            f"{settings.public_url}{CALLBACK}", code=answer["code"], code_verifier=_derived(secret, "code_verifier")
        )
        if (found := client.parse_id_token(token, _derived(secret, "nonce"), checks)) is None:
            raise Unauthenticated("the identity provider sent no ID token")
        # In the code flow, a provider may give every claim but the subject only at its UserInfo endpoint.
        wanted = [settings.oidc_login_claim, *["email_verified"] * (settings.oidc_login_claim == "email")]
        wanted += [settings.oidc_groups_claim] if settings.admin_groups or settings.billing_groups else []
        if any(_claim(found, name) is None for name in wanted) and "userinfo_endpoint" in client.server_metadata:
            if (more := client.userinfo(token=token)).get("sub") != found["sub"]:
                raise Unauthenticated("the identity provider described another user than it signed in")
            return {**more, **found}
    return dict(found)


def login(settings: SignInSettings, claims: Claims) -> str:
    name = _claim(claims, settings.oidc_login_claim)
    if isinstance(name, list) and len(name) == 1:  # as a directory's attributes often come
        (name,) = name
    if not isinstance(name, str):
        raise Forbidden(f"the identity provider gave no login in the claim {settings.oidc_login_claim!r}")
    if settings.oidc_login_claim == "email" and claims.get("email_verified") not in (True, "true"):
        raise Forbidden("the identity provider has not verified your e-mail address")
    return settings.login_in(name)


def groups(settings: SignInSettings, claims: Claims) -> list[str]:
    found = _claim(claims, settings.oidc_groups_claim)
    return [group for group in (found if isinstance(found, list) else [found]) if isinstance(group, str)]


def _claim(claims: Any, name: str) -> Any:
    """Dots reach into an object, as in Keycloak's `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(outer), inner)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RequestException as error:
        log.error("the identity provider failed: %s", error)
        raise Unavailable("the identity provider does not answer; try again, or use `joulebook login`") from None
    except (AuthlibBaseError, JoseError) as error:
        log.warning("the identity provider's answer was refused: %s", error)
        raise Unauthenticated(f"the sign-in failed ({error.error}); start again, or tell an admin") from None
