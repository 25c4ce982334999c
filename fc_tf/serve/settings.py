"""The service's settings, and who may reach it."""

import ipaddress
import os
import re
from dataclasses import dataclass

from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.settings import setting

TOKEN_VARIABLE = "FC_TF_TOKEN"
MIN_TOKEN_LENGTH = 16
_NEW_TOKEN = "such as `openssl rand -hex 16` gives"


@dataclass(frozen=True)
class ServiceSettings:
    host: str = setting("127.0.0.1", "the address to listen on; any but loopback needs a token")
    port: int = setting(8000, "0 takes a free one", maximum=65535)
    token_file: str = setting("", f"holds the token that clients send, if {TOKEN_VARIABLE} doesn't")
    max_megabytes: int = setting(32, "the largest body; past it, 413", minimum=1)
    max_queue: int = setting(256, "the most images that may wait; past it, 503", minimum=1)
    images: str = setting("", "a folder of images to label, in the review page at /")
    labels: str = setting("", "the sheet that the page fills in; by default <images>_labels.csv")
    out: str = setting("", "the folder that the page saves its model in; by default `reviewed`")

    def read_token(self) -> str:
        """Empty if there is none, which only loopback allows."""
        if self.token_file:
            source, token = f"`token_file={self.token_file}`", self._in_token_file()
        elif TOKEN_VARIABLE in os.environ:
            source, token = TOKEN_VARIABLE, os.environ[TOKEN_VARIABLE].strip()
        elif is_loopback(self.host):
            return ""
        else:
            raise UserError(
                f"`host={self.host}` lets other machines in, so it needs a token: put a secret, "
                f"{_NEW_TOKEN}, in {TOKEN_VARIABLE} or in `token_file`"
            )
        if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
            raise UserError(
                f"{source} must hold one word of {MIN_TOKEN_LENGTH} or more ASCII characters, "
                f"{_NEW_TOKEN}"
            )
        return token

    def _in_token_file(self) -> str:
        try:
            return (
                local_path(self.token_file, "token_file").read_text("utf-8-sig", "replace").strip()
            )
        except OSError as error:
            raise UserError(
                f"cannot read `token_file={self.token_file}`: {error.strerror}"
            ) from None


def is_loopback(host: str) -> bool:
    """By its spelling alone: what any other name resolves to is for its owner to change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
