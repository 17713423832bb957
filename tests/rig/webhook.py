"""Webhooks on loopback: a generic one, and stand-ins that refuse or drop what Discord and Teams do."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

SECRET = "T0-s3cret-token"


class Webhook:
    """`texts` has what the channel shows, and `bodies` all that was posted to the right address."""

    path, query = f"/{SECRET}", ""

    def __init__(self):
        self.status = 200
        self.throttled = []  # the Retry-After of each 429 to come, or None for one without
        self.texts, self.bodies = [], []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw, url = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path)
                wait = None
                if url.path != hook.path or self.headers["Content-Type"] != "application/json":
                    status = 404
                else:
                    hook.bodies.append(json.loads(raw))
                    if hook.throttled:
                        status, wait = 429, hook.throttled.pop(0)
                    else:
                        status = hook.take(raw, parse_qs(url.query)) if hook.status == 200 else hook.status
                self.send_response(status, f"about {self.path}")
                self.send_header("Location", "/login")
                if wait is not None:
                    self.send_header("Retry-After", wait)
                self.end_headers()

            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.path}{self.query}"

    def take(self, raw, query):
        """Shows the message, if it will, and gives the HTTP status."""
        if not (text := json.loads(raw).get("text")):
            return 400
        self.texts.append(text)
        return 200

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class Discord(Webhook):
    """`rung` has the mentions that notified somebody, and `markup` the text that was read as Markdown."""

    path = f"/api/webhooks/223704706495545344/{SECRET}"

    def __init__(self):
        super().__init__()
        self.saves, self.rung, self.markup, self.threads = True, [], [], []

    def take(self, raw, query):
        body = json.loads(raw)
        content = body.get("content", "")
        if not content.strip() or len(content.encode("utf-16-le")) > 2 * 2000:
            return 400
        waits = query.get("wait") == ["true"]
        if not self.saves:
            return 500 if waits else 204
        if body.get("allowed_mentions", {}).get("parse", ["users"]):
            self.rung += re.findall(r"@everyone|@here|<@[!&]?\d+>", content)
        self.markup += re.sub(r"```.+?```", "", content, flags=re.S).split()
        self.threads += query.get("thread_id", [])
        self.texts.append(content)
        return 200 if waits else 204


class DiscordAsSlack(Webhook):
    path = f"{Discord.path}/slack"


class Teams(Webhook):
    """A Workflows trigger. It accepts any JSON, and only later posts the cards in it, or fails unseen."""

    path = "/powerautomate/automations/direct/workflows/b840a60a611b4d32/triggers/manual/paths/invoke"
    query = f"?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}"

    def __init__(self):
        super().__init__()
        self.markup = []

    def take(self, raw, query):
        if query != parse_qs(self.query[1:]):
            return 401
        body = json.loads(raw)
        if body.get("type") == "message" and len(raw) <= 28_000:
            for attachment in body.get("attachments", []):
                if attachment.get("contentType") == "application/vnd.microsoft.card.adaptive":
                    self._show(attachment["content"])
        return 202

    def _show(self, card):
        if card.get("type") != "AdaptiveCard" or card.get("version") not in ("1.2", "1.3", "1.4", "1.5"):
            return
        lines = []
        for block in card["body"]:
            if block["type"] == "TextBlock":
                lines.append(block["text"])
                self.markup += re.findall(r"\*\*.+?\*\*|_.+?_|\[.+?\]\(.+?\)", block["text"])
            elif block["type"] == "RichTextBlock":
                lines.append("".join(run["text"] for run in block["inlines"] if run["type"] == "TextRun"))
        self.markup += re.findall(r"\{\{(?:DATE|TIME)\(.*?\)\}\}", "\n".join(lines))
        self.texts.append("\n".join(lines))
