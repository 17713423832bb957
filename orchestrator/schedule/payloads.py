"""What each kind of webhook takes: a message cut to size, in which no text can become markup or a mention."""

import html
import json
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from ..records import Json
from .alerts import Message

# Each leaves room for the envelope, and for the line that counts what was left out.
_CHAT_CHARACTERS = 12_000  # Mattermost takes 16,383
_DISCORD_CHARACTERS = 1_900  # of 2,000
_TEAMS_BYTES = 26_000  # of 28 KB
_LINE_WIDTHS = (1_000, 400, 200, 120, 80, 55)  # host and kind come first, so no cut loses them
# The paths tell the services apart, because each has several domains, and Microsoft's keep changing.
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]+/?")
_TEAMS_PATH = re.compile(r".*/workflows/[\w-]+/triggers/manual/paths/invoke/?")


class Post(NamedTuple):
    url: str
    body: Json
    tries: int = 1  # while the service answers that we are too fast


def post_for(url: str, message: Message) -> Post:
    parts = urlsplit(url)
    if _DISCORD_PATH.fullmatch(parts.path):
        # Without `wait`, Discord answers success for a message that it did not save.
        query = urlencode({**dict(parse_qsl(parts.query)), "wait": "true"})
        return Post(parts._replace(query=query).geturl(), _discord_body(message), tries=3)
    if _TEAMS_PATH.fullmatch(parts.path):
        return Post(url, _teams_body(message), tries=3)
    return Post(url, {"text": chat_text(message)})


def chat_text(message: Message) -> str:
    """The text for Slack, Mattermost and any other receiver."""
    return _disarmed(_fitted(message, _CHAT_CHARACTERS, lambda line: len(html.escape(line, quote=False)) + 1))


def _disarmed(lines: list[str]) -> str:
    text = html.escape("\n".join(lines), quote=False)
    return re.sub(r"@(?=(all|channel|here|everyone)\b)", "@\u200b", text, flags=re.IGNORECASE)


def _discord_body(message: Message) -> Json:
    """A code block, in which nothing is markup but the backticks that would end it."""
    lines = _fitted(
        message, _DISCORD_CHARACTERS, lambda line: len(line.encode("utf-16-le", "replace")) // 2 + 1
    )
    text = "\n".join(lines).replace("`", "'")
    return {"content": f"```\n{text}\n```", "allowed_mentions": {"parse": []}}


def _teams_body(message: Message) -> Json:
    """An Adaptive Card. `text` is there too, for a flow that its owner has made to read that."""
    lines = _fitted(
        message, _TEAMS_BYTES, lambda line: len(json.dumps([_paragraph(line), _disarmed([line])]))
    )
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [_paragraph(lines[0], weight="bolder"), *map(_paragraph, lines[1:])],
        "msteams": {"width": "Full"},
    }
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment], "text": _disarmed(lines)}


def _paragraph(line: str, **style: str) -> Json:
    """Unlike a TextBlock, a TextRun is never read as Markdown. It does expand {{DATE(...)}}."""
    text = re.sub(r"\{(?=\{)", "{\u200b", line)
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}


def _fitted(message: Message, room: int, size: Callable[[str], int]) -> list[str]:
    """The subject and the lines. Long lines are cut first; those that still do not fit are counted."""
    for width in _LINE_WIDTHS:
        cut = [line if len(line) <= width else line[: width - 3] + "..." for line in message.lines]
        lines = [message.subject, *cut]
        if sum(map(size, lines)) <= room:
            return lines
    kept = 0
    while (room := room - size(lines[kept])) >= 0:
        kept += 1
    return [*lines[:kept], f"... and {len(lines) - kept} more. `orch check` lists all that are open."]
