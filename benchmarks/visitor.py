"""A visitor without a browser: it speaks Streamlit's own protocol, since thirty browsers would need a machine."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from typing import Any

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection


@dataclass
class Visitor:
    socket: ClientConnection
    query: str
    page: str = ""
    board: str = ""
    # The fragment that holds the board, which is what a move runs again.
    part: str = ""
    last_move: dict[str, Any] | None = None
    # Each view of the board that has arrived, with its time.
    views: list[tuple[float, dict[str, Any]]] = field(default_factory=list)
    # The fragments that the page asked to have polled, with their intervals.
    polled: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    async def send(self, move: dict[str, Any] | None = None, fragment: str = "") -> None:
        message = BackMsg()
        self.last_move = move or self.last_move
        rerun = message.rerun_script
        rerun.page_name = "steer"
        rerun.page_script_hash = self.page
        rerun.query_string = self.query
        rerun.fragment_id = fragment or self.part
        rerun.is_auto_rerun = bool(fragment)
        if self.last_move:
            rerun.widget_states.widgets.add(id=self.board, json_value=json.dumps({"move": self.last_move}))
        await self.socket.send(message.SerializeToString())

    async def poll(self) -> None:
        while True:
            await asyncio.sleep(max(self.polled.values(), default=1))
            for fragment in list(self.polled):
                await self.send(fragment=fragment)

    async def listen(self) -> None:
        while True:
            message = ForwardMsg.FromString(await self.socket.recv(decode=False))
            element = message.delta.new_element
            if element.bidi_component.component_name == "rasteer_board":
                self.board = element.bidi_component.id
                self.part = message.delta.fragment_id
                self.views.append((time.monotonic(), json.loads(element.bidi_component.json)))
            elif element.HasField("exception") or (
                element.HasField("alert") and element.alert.format == element.alert.ERROR
            ):
                self.errors.append(element.alert.body or element.exception.message)
            elif message.HasField("navigation"):
                self.page = message.navigation.page_script_hash
            elif message.HasField("page_info_changed"):
                self.query = message.page_info_changed.query_string
            elif message.HasField("auto_rerun"):
                self.polled[message.auto_rerun.fragment_id] = message.auto_rerun.interval
            elif message.HasField("stop_auto_rerun"):
                for fragment in message.stop_auto_rerun.fragment_ids:
                    self.polled.pop(fragment, None)
            elif message.HasField("new_session") and not message.metadata.run.fragment_ids:
                self.polled.clear()
