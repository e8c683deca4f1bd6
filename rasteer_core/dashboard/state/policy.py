"""What a visitor may do. The server enforces this; hiding a widget is never the only guard."""

import ipaddress
import os
from dataclasses import dataclass
from functools import cache

import streamlit as st

from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.store.cache import open_store
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.tables import MAX_BYTES, MAX_ROWS
from rasteer_core.teaching.warming import Warmed, warmed_models

MODE_VARIABLE = "RASTEER_MODE"
ANSWER_KEY_VARIABLE = "RASTEER_ANSWER_KEY"


@dataclass(frozen=True)
class Policy:
    # In a classroom, the only models on offer. None means any.
    warmed: dict[str, Warmed] | None = None
    prompt_bytes: int = 200_000
    upload_bytes: int = MAX_BYTES
    upload_rows: int = MAX_ROWS
    new_tokens: int = 128
    jobs_at_once: int = 4
    jobs_each: int = 20
    poll_seconds: float = 0.8
    answer_key: bool = True

    @property
    def restricted(self) -> bool:
        return self.warmed is not None

    @property
    def first_model(self) -> str:
        return next(iter(self.warmed)) if self.warmed and DEFAULT_MODEL not in self.warmed else DEFAULT_MODEL

    def check_text(self, what: str, text: str) -> None:
        if (size := len(text.encode(errors="replace"))) > self.prompt_bytes:
            raise RasteerError(f"{what} has {size:,} bytes, and this server takes {self.prompt_bytes:,}. Shorten it.")


def classroom(warmed: dict[str, Warmed]) -> Policy:
    return Policy(
        warmed,
        prompt_bytes=300,
        upload_bytes=100_000,
        upload_rows=1000,
        new_tokens=32,
        jobs_at_once=2,
        jobs_each=2,
        poll_seconds=2,
        answer_key=os.environ.get(ANSWER_KEY_VARIABLE) == "1",
    )


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "0.0.0.0").is_loopback
    except ValueError:
        return False


def is_restricted(host: str | None) -> bool:
    mode = os.environ.get(MODE_VARIABLE)
    return mode == "classroom" or not (mode == "unrestricted" or is_loopback(host))


@cache
def server_policy() -> Policy:
    if not is_restricted(st.get_option("server.address")):
        return Policy()
    store = open_store()
    store.read_only = True
    return classroom(warmed_models(store))
