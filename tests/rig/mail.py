"""An SMTP server on loopback. Given a folder for its CA, it demands STARTTLS and a login."""

import asyncio
import email
import email.policy
import ssl
import threading

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

USER, PASSWORD = "orch", "pa55 w0rd$%"


class Mail:
    def __init__(self, tls_folder=None):
        self.messages = []
        self.refused = {}  # address: reply
        self._options = {"hostname": "localhost"}
        if tls_folder:
            authority = trustme.CA()
            self.ca_file = tls_folder / "ca.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self._options.update(tls_context=context, auth_required=True, authenticator=_authenticate)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refused:
            envelope.rcpt_tos.append(address)
        return self.refused.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        loop = self._loop = asyncio.new_event_loop()
        listening = loop.create_server(lambda: SMTP(self, loop=loop, **self._options), "127.0.0.1", 0)
        self._server = loop.run_until_complete(listening)
        self.server = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()


def _authenticate(server, session, envelope, mechanism, data):
    return AuthResult(
        success=(data.login.decode(), data.password.decode()) == (USER, PASSWORD), handled=False
    )
