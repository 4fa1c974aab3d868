"""The environment variables that hold secrets, and keeping their values out of what is recorded or printed."""

import os
import re

SECRET_NAMES = (
    "HF_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
)

_IN_A_URL = re.compile(r"(?<=://)[^/@\s]*@")
_SHORTEST = 8  # A shorter value is likelier to be a word of the message.


def redacted(text: str) -> str:
    """Return `text` without the value of any secret, and without the passwords in its URLs."""
    for name in (*SECRET_NAMES, "RAY_AUTH_TOKEN"):
        if len(value := os.environ.get(name, "")) >= _SHORTEST and name != "MLFLOW_TRACKING_USERNAME":
            text = text.replace(value, f"<{name}>")
    return _IN_A_URL.sub("", text)
