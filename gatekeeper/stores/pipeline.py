"""A PostgreSQL connection that sends statements in batches, one round trip each.

It drives libpq itself: psycopg's cursors cost more than the server's work, and cannot time out on a silent server.
Its statements are unnamed and it sets nothing beyond a transaction, so it works through a transaction-mode pooler.
"""

import os
import selectors
import weakref
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import psycopg
from psycopg import pq

from gatekeeper.stores.sql_rows import QueryResult

# Unlike the default selector, these hold nothing in the kernel that a forked child would share.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_BINARY = pq.Format.BINARY


class Pipeline:
    """A connection in libpq's pipeline mode. A psycopg.Error closes it, which also ends its transaction."""

    def __init__(self, settings: dict[str, Any], timeout_seconds: float) -> None:
        self._settings, self._timeout_seconds = settings, timeout_seconds
        self._queue: list[tuple[str, Sequence[bytes], QueryResult]] = []
        # Whether the next batch begins a transaction on a connection that was idle in the pool.
        self.was_idle = False
        self._connect()

    def _connect(self) -> None:
        database = psycopg.connect(autocommit=True, **self._settings)
        self.close = weakref.finalize(self, _close_if_owner, database, os.getpid())
        self._server = database.pgconn
        self._server.enter_pipeline_mode()
        self._selector = _Selector()
        self._selector.register(self._server.socket, selectors.EVENT_READ)

    @property
    def is_reusable(self) -> bool:
        """Whether the connection is open and outside a transaction, so that it can return to the pool."""
        return self.close.alive and not self._queue and self._server.transaction_status == pq.TransactionStatus.IDLE

    def send_statement(self, sql: str, *parameters: bytes) -> QueryResult:
        """Queue `sql`, and return the list that `wait_for_results` fills with its rows."""
        result: QueryResult = []
        self._queue.append((sql, parameters, result))
        return result

    def roll_back(self) -> None:
        """Discard the queued statements, and roll back the transaction if the connection is open."""
        self._queue.clear()
        if self.close.alive:
            self.send_statement("ROLLBACK")
            self.wait_for_results()

    def wait_for_results(self) -> None:
        """Send the queued statements and read their results. Reconnect once if an idle connection was closed."""
        while self._queue:
            may_retry, self.was_idle = self.was_idle, False
            try:
                self._send_batch()
                self._queue.clear()
            except BaseException as error:
                is_disconnected = isinstance(error, psycopg.Error) and self._server.status == pq.ConnStatus.BAD
                self.close()
                # An idle connection may have been closed by a restart that is long over.
                if not (may_retry and is_disconnected):
                    raise
                self._connect()

    def _send_batch(self) -> None:
        """Send the queued statements in one round trip, and fill in their results."""
        server = self._server
        for sql, parameters, _ in self._queue:
            formats = [_BINARY] * len(parameters)
            server.send_query_params(_number_parameters(sql), list(parameters), None, formats, _BINARY)
        server.pipeline_sync()
        while server.flush():  # the server may need its answers read before it takes more
            self._await_socket(selectors.EVENT_READ | selectors.EVENT_WRITE)
        for (_, _, result), reply in zip(self._queue, list(self._read_replies()), strict=True):
            result[:] = [[reply.get_value(row, n) for n in range(reply.nfields)] for row in range(reply.ntuples)]

    def _read_replies(self) -> Iterator[pq.abc.PGresult]:
        """Yield the batch's replies. It reads past an error, because only then is a lost connection detectable."""
        server, failure = self._server, None
        try:
            while True:
                while server.is_busy():
                    self._await_socket(selectors.EVENT_READ)
                if (reply := server.get_result()) is None:
                    if server.status == pq.ConnStatus.BAD:
                        raise psycopg.OperationalError("the connection was lost")
                elif (status := reply.status) == pq.ExecStatus.PIPELINE_SYNC:
                    return
                elif status == pq.ExecStatus.FATAL_ERROR:
                    failure = failure or reply.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or reply.error_message
                else:
                    yield reply
        finally:
            if failure:
                raise psycopg.OperationalError(failure.decode(errors="replace"))

    def _await_socket(self, events: int) -> None:
        """Wait for the selector `events` on the socket and read its input. Raise OperationalError on timeout."""
        self._selector.modify(self._server.socket, events)
        if not self._selector.select(self._timeout_seconds):
            raise psycopg.OperationalError(f"the server has not answered for {self._timeout_seconds:g} s")
        self._server.consume_input()


@cache
def _number_parameters(sql: str) -> bytes:
    """Return `sql` with its `?` placeholders replaced by `$1`, `$2` and so on."""
    return sql.replace("?", "${}").format(*range(1, sql.count("?") + 1)).encode()


def _close_if_owner(database: psycopg.Connection[Any], owner_pid: int) -> None:
    """Close `database` only if this is the process `owner_pid`, which opened it."""
    # A forked child shares the socket, and closing it would end the parent's connection too.
    if os.getpid() == owner_pid:
        database.close()
