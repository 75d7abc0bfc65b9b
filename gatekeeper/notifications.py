"""Announces each new approval by a signed webhook or through Apprise, from background threads."""

import base64
import hashlib
import hmac
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import orjson

from gatekeeper.errors import GatekeeperError
from gatekeeper.extras import require_extra
from gatekeeper.runtime import Runtime
from gatekeeper.state import outbox
from gatekeeper.state.approvals import Approval
from gatekeeper.stores.base import NO_SESSION

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 10.0
URLS_VARIABLE, SECRET_VARIABLE, PAGE_VARIABLE = "GATEKEEPER_NOTIFY", "GATEKEEPER_WEBHOOK_SECRET", "GATEKEEPER_PAGE_URL"
_MIN_KEY_BYTES = 24

Payload = dict[str, Any]
# Sends a payload, and returns None or else why that failed.
Sender = Callable[[Payload], str | None]


class Notifier:
    """Where to announce approvals. Each of `urls` is an HTTP webhook signed with `secret`, or an Apprise URL.

    `page_url` is the public address of the approval page.
    """

    # False if a gate only queues notifications, and another process sends them.
    delivers = True

    def __init__(self, urls: str | Iterable[str], *, secret: str | None = None, page_url: str | None = None) -> None:
        if page_url and not re.fullmatch(r"https?://[^\s#@]+", page_url):
            raise GatekeeperError("the page's URL must start with http:// or https://, and hold no `#` or `@`")
        self.page_url = page_url
        # By digest, since a URL may hold a credential and the id is stored.
        self.senders: dict[str, Sender] = {
            hashlib.sha256(url.encode()).hexdigest()[:16]: _create_sender(url, secret)
            for url in (urls.split() if isinstance(urls, str) else urls)
        }

    @classmethod
    def from_environment(cls) -> "Notifier | None":
        """Return the notifier that the environment configures, or None if $GATEKEEPER_NOTIFY is empty."""
        urls, secret, page_url = (
            os.environ.get(name, "").strip() for name in (URLS_VARIABLE, SECRET_VARIABLE, PAGE_VARIABLE)
        )
        return cls(urls, secret=secret, page_url=page_url) if urls else None


def _create_sender(url: str, secret: str | None) -> Sender:
    """Return the sender for `url`, or raise GatekeeperError. No error quotes the URL or `secret`."""
    if not url.lower().startswith(("http://", "https://")):
        with require_extra("notify"):
            import apprise

        client = apprise.Apprise()
        if not client.add(url):
            raise GatekeeperError("a notification URL is neither HTTP nor valid for Apprise")
        return lambda payload: (
            None
            if client.notify(
                _format_text(payload["data"]), "A call needs approval", body_format=apprise.NotifyFormat.TEXT
            )
            else "Apprise reported a failure"
        )
    key = b""
    with suppress(ValueError):
        key = base64.b64decode((secret or "").removeprefix("whsec_"), validate=True)
    if len(key) < _MIN_KEY_BYTES:
        raise GatekeeperError(
            f"a webhook needs a secret (${SECRET_VARIABLE}): {_MIN_KEY_BYTES} or more bytes in base64"
        )
    if not re.fullmatch(r"(?i)https?://[\w.:\[\]-]+([/?][!-~]*)?", url):
        raise GatekeeperError("a webhook's URL needs a host, and must hold no user name or space")
    return partial(_post_webhook, url, key)


def _post_webhook(url: str, key: bytes, payload: Payload) -> str | None:
    """POST `payload` to `url` with a Standard Webhooks signature under `key`. A redirect is a failure."""
    from http.client import HTTPConnection, HTTPSConnection

    message_id, timestamp, body = f"msg_{payload['data']['id']}", str(int(time.time())), orjson.dumps(payload)
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    parts = urlsplit(url)
    connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(connection_class(parts.netloc, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("POST", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""), body, headers)
        with connection.getresponse() as response:
            status = response.status
    return None if 200 <= status < 300 else f"HTTP {status}"


def _format_text(data: Payload) -> str:
    """Return the chat or email text for `data`, without any character that could start markup or a mention."""
    tool, *rules = (re.sub(r"[^A-Za-z0-9]+", "-", name) for name in (data["tool"] or "", *data["rules"]))
    location = data["url"] or f"gatekeeper approvals show {data['id']}"
    return f"A call of {tool or 'an unlisted tool'} is held by {', '.join(rules)}. Review it: {location}"


class NotificationDelivery:
    """Sends the queued notifications of `runtime`, with one thread for each target so that none delays another."""

    def __init__(self, runtime: Runtime, notifier: Notifier) -> None:
        self._runtime, self._notifier, self._stop_event = runtime, notifier, threading.Event()
        self._threads = [
            threading.Thread(target=self._poll_outbox, args=(target_id,), name="gatekeeper-notify", daemon=True)
            for target_id in notifier.senders
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Attempt the notifications that are due, for up to TIMEOUT_SECONDS, and stop."""
        self._stop_event.set()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _poll_outbox(self, target_id: str) -> None:
        """Send the due notifications for `target_id` every POLL_SECONDS, until `close` is called."""
        is_stopping = False
        while not is_stopping:
            is_stopping = self._stop_event.wait(POLL_SECONDS)
            with suppress(GatekeeperError):  # the store is down, and decisions report that
                self._send_due_notifications(target_id)

    def _send_due_notifications(self, target_id: str) -> None:
        """Lease and send each notification that is due for `target_id`, and store the result of the attempt."""
        store, clock = self._runtime.store, self._runtime.clock
        with store.transaction(NO_SESSION, None, writes=False) as (_, shared):
            approval_ids = outbox.list_due_approval_ids(shared, target_id, clock())
        for approval_id in approval_ids:
            with store.transaction(NO_SESSION, None) as scopes:
                claim = partial(outbox.claim_notification, scopes[1], approval_id, target_id, clock())
                approval = store.run_optimistically(scopes, claim)
            if approval is None:
                continue
            try:
                failure = self._notifier.senders[target_id](self._build_payload(approval))
            except Exception as error:
                failure = type(error).__name__  # its text may hold the URL
            with store.transaction(NO_SESSION, None) as scopes:
                finish = partial(outbox.finish_attempt, scopes[1], approval_id, target_id, clock(), failure is None)
                store.run_optimistically(scopes, finish)
            if failure:
                with suppress(OSError):
                    print(f"gatekeeper: notifying of {approval_id} failed ({failure}); it is retried", file=sys.stderr)

    def _build_payload(self, approval: Approval) -> Payload:
        """Return the event for `approval`. It holds no text from a model, a user or a tool."""
        page_url = self._notifier.page_url
        data = {
            "id": approval.id,
            "tool": approval.tool if approval.tool in self._runtime.policy.tools else None,
            "rules": list(approval.reasons),
            "needed": approval.needed,
            "expires": datetime.fromtimestamp(approval.expires, UTC),
            "url": f"{page_url.rstrip('/')}/#{approval.id}" if page_url else None,
        }
        return {
            "type": "approval.requested",
            "timestamp": datetime.fromtimestamp(approval.requested, UTC),
            "data": data,
        }
