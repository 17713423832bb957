"""Webhook and e-mail.

The text of a library's exception is never passed on: it may hold the webhook's address, which is a secret,
or whatever a server chose to echo.
"""

import os
import re
import smtplib
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from urllib.parse import urlsplit

import requests

from ..errors import OrchError
from ..inventory import Alerts, Email, expand_env
from .alerts import Channel, Message, PartlyDelivered
from .payloads import Post, post_for

_TIMEOUT_SECONDS = 30
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_IMPLICIT_TLS_PORT = 465
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def configured(alerts: Alerts) -> dict[str, Channel]:
    channels: dict[str, Channel] = {}
    if alerts.webhook:
        channels["webhook"] = partial(_post, alerts.webhook)
    if alerts.email:
        channels["email"] = partial(_mail, alerts.email)
    return channels


def variables(alerts: Alerts) -> list[str]:
    return sorted(set(_VARIABLE.findall(alerts.model_dump_json())))


@contextmanager
def secrets_hidden(alerts: Alerts) -> Iterator[None]:
    """Unset the alerts' secrets: a local workload inherits our environment, and its output is stored."""
    names = _VARIABLE.findall(f"{alerts.webhook} {alerts.email and alerts.email.password}")
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _post(url: str, message: Message) -> str | None:
    try:
        status = _send(post_for(expand_env(url).strip(), message))
    except requests.exceptions.SSLError:
        problem = "has a certificate that is not trusted (REQUESTS_CA_BUNDLE names your own CA)"
    except requests.Timeout:
        problem = f"did not answer in {_TIMEOUT_SECONDS} s"
    except ValueError:
        problem = "is not an http or https address"
    except OSError:
        problem = "cannot be reached"
    else:
        if status == requests.codes.accepted:
            return "accepted, but the receiver does not say whether it was posted. Look for it in the channel"
        if 200 <= status < 300:
            return None
        if status == requests.codes.too_many:
            raise OrchError("The webhook is limiting its rate of messages (HTTP 429). Try again later.")
        problem = f"answered with HTTP {status}"
    raise OrchError(f"The webhook {problem}. Check alerts.webhook, then try `orch schedule test-alert`.")


def _send(post: Post) -> int:
    """The last HTTP status. A short rate limit is waited out."""
    for attempt in range(1, post.tries + 1):
        # A redirect would turn the POST into a GET, and its 200 would pass for a delivery.
        answer = requests.post(
            post.url, json=post.body, timeout=_TIMEOUT_SECONDS, allow_redirects=False, stream=True
        )
        answer.close()
        asked = answer.headers.get("Retry-After", "")
        pause = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else attempt
        if answer.status_code != requests.codes.too_many or attempt == post.tries or pause > _TIMEOUT_SECONDS:
            break
        time.sleep(pause)
    return answer.status_code


def _mail(settings: Email, message: Message) -> None:
    try:
        if not (refused := _send_mail(settings, message)):
            return
        if all(code >= 500 for code, _ in refused.values()):
            raise PartlyDelivered(
                f"The mail server refused {len(refused)} of the recipients. Check alerts.email.to."
            )
        problem = f"put off {len(refused)} of the recipients"
    except smtplib.SMTPAuthenticationError:
        problem = "refused the user or password"
    except smtplib.SMTPRecipientsRefused:
        problem = "refused every recipient"
    except smtplib.SMTPResponseException as error:
        problem = f"answered with SMTP {error.smtp_code}"
    except smtplib.SMTPNotSupportedError:
        problem = "does not offer STARTTLS and a login, and a password is never sent in the clear"
    except ssl.SSLCertVerificationError:
        problem = "has a certificate that is not trusted (SSL_CERT_FILE names your own CA)"
    except ValueError:
        problem = "cannot be given these settings: write server as HOST:PORT, and the login in ASCII"
    except OSError as error:
        problem = f"cannot be reached, or hung up ({type(error).__name__})"
    raise OrchError(f"The mail server {problem}. Check alerts.email, then try `orch schedule test-alert`.")


def _send_mail(settings: Email, message: Message) -> dict[str, tuple[int, bytes]]:
    mail = EmailMessage()
    mail["Subject"] = message.subject
    mail["From"] = expand_env(settings.from_)
    mail["To"] = ", ".join(map(expand_env, settings.to))
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain="orch.invalid")
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content("\n\n".join(message.lines), cte="quoted-printable")

    server = urlsplit(f"//{expand_env(settings.server)}")
    host, port = server.hostname or "", server.port or smtplib.SMTP_PORT
    login = (expand_env(settings.user), expand_env(settings.password or "")) if settings.user else None
    tls = ssl.create_default_context()
    encrypted = port == _IMPLICIT_TLS_PORT
    connect = partial(smtplib.SMTP_SSL, context=tls) if encrypted else smtplib.SMTP
    with closing(connect(host, port, timeout=_TIMEOUT_SECONDS)) as smtp:
        smtp.ehlo_or_helo_if_needed()
        offered, local = smtp.has_extn("starttls"), host in _THIS_MACHINE
        # A relay on this machine tends to have a self-signed certificate, and needs none.
        if not encrypted and ((offered and login) if local else (offered or login)):
            smtp.starttls(context=tls)
        if login:
            smtp.login(*login)
        refused = smtp.send_message(mail)
        with suppress(OSError):  # it has been delivered by now
            smtp.quit()
        return refused
