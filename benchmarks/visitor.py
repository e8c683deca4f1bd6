"""A visitor without a browser: it speaks Streamlit's own protocol, since thirty browsers would need a machine."""

import re
from dataclasses import dataclass, field

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection

_STEERED = re.compile(r'class="answer steered">Steered<b>(.*?)</b>.*?margin ([-+][\d.]+)')


@dataclass
class Visitor:
    socket: ClientConnection
    query: str
    sliders: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    async def rerun(self, values: dict[str, float]) -> None:
        message = BackMsg()
        message.rerun_script.page_name, message.rerun_script.query_string = "steer", self.query
        for label, value in values.items():
            message.rerun_script.widget_states.widgets.add(id=self.sliders[label]).double_array_value.data.append(value)
        await self.socket.send(message.SerializeToString())

    async def answer(self) -> tuple[str, float]:
        """Read until the steered token and its margin arrive."""
        while True:
            message = await self._read()
            if found := _STEERED.search(message.delta.new_element.html.body):
                return found[1], float(found[2])
            if message.HasField("script_finished"):
                raise RuntimeError(f"The page ended with no answer: {self.errors}")

    async def rest_of_page(self) -> None:
        while not (await self._read()).HasField("script_finished"):
            pass

    async def _read(self) -> ForwardMsg:
        message = ForwardMsg.FromString(await self.socket.recv(decode=False))
        element = message.delta.new_element
        if element.HasField("slider"):
            self.sliders[element.slider.label] = element.slider.id
        elif element.HasField("exception") or (
            element.HasField("alert") and element.alert.format == element.alert.ERROR
        ):
            self.errors.append(element.alert.body or element.exception.message)
        elif message.HasField("page_info_changed"):
            self.query = message.page_info_changed.query_string
        return message
