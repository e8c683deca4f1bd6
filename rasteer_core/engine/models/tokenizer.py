"""Text to tokens and back, by the method's rules for BOS and for answers."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from rasteer_core.engine.models.chat import render_chat
from rasteer_core.engine.models.packing import Tokens
from rasteer_core.errors import RasteerError

# A byte-level vocabulary writes a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_BYTE_OF = {chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte): byte for byte in range(256)}
# A longer text is first counted in pieces of this many characters, since tokenizing takes 200 times its size in memory.
_PIECE = 50_000
# In characters: the longest text whose tokens are remembered.
_LONGEST_KEPT = 600
# Stands for a turn's words, to find what a chat template puts around them.
_WORDS = "xWORDSx"


def _around(text: str, place: int) -> str:
    return text[max(0, place - 20) : place + 20]


class Tokenizer:
    def __init__(
        self, tokenizer: Any, context_length: int, vocabulary_size: int, ends: Iterable[int | None] = ()
    ) -> None:
        self._tokenizer = tokenizer
        self._vocabulary_size = vocabulary_size
        # A fast tokenizer shared by threads can raise "Already borrowed".
        self._lock = threading.Lock()
        # A board spells the same few tokens a thousand times.
        self._decoded = lru_cache(maxsize=4096)(self._decode)
        # Each seed, template and plan encodes the same prompts and passages again.
        self._encoded = lru_cache(maxsize=16384)(self._tokens_of)
        self.token_of = lru_cache(maxsize=8192)(self._token_of)
        self.context_length = context_length
        self.bos: int | None = tokenizer.bos_token_id
        # The tokens that stop generation. A chat model's generation_config often names more than its tokenizer does.
        self.ends = frozenset({tokenizer.eos_token_id, *ends} - {None})

    @cached_property
    def closing_runs(self) -> dict[int, int]:
        """For each token that begins by closing brackets, such as `));`, how many it closes there."""
        with self._lock:
            entries = self._tokenizer.get_vocab()
        runs = {token: len(entry) - len(entry.lstrip(")]}")) for entry, token in entries.items()}
        return {token: run for token, run in sorted(runs.items()) if run and token < self._vocabulary_size}

    @cached_property
    def _encode(self) -> Callable[[str], list[int]]:
        def wrapped(text: str) -> list[int]:
            return self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

        if not self._tokenizer.is_fast:
            return wrapped
        # On a short prompt the wrapper costs more than the tokenizer. One call lets it clear any stored truncation.
        wrapped("a")
        backend = self._tokenizer.backend_tokenizer
        return lambda text: backend.encode(text, add_special_tokens=False).ids

    def encode(self, text: str, *, bos: bool) -> Tokens:
        tokens = self._encoded(text) if len(text) <= _LONGEST_KEPT else self._tokens_of(text)
        if bos and self.bos is not None and tokens[:1] != (self.bos,):
            return (self.bos, *tokens)
        return tokens

    def _tokens_of(self, text: str) -> Tokens:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RasteerError("The text is not valid Unicode. Save or type it as UTF-8.") from error
        with self._lock:
            self._refuse_endless(text)
            tokens = self._encode(text)
        if max(tokens, default=0) >= self._vocabulary_size:
            raise RasteerError("The tokenizer gives tokens that the model lacks. Use the model's own tokenizer.")
        return tuple(tokens)

    def _refuse_endless(self, text: str) -> None:
        count = 0
        for start in range(0, len(text) - _PIECE, _PIECE):
            count += len(self._encode(text[start : start + _PIECE]))
            if count > 2 * self.context_length:
                raise RasteerError(
                    f"The text has {len(text):,} characters, far past the model's context length of "
                    f"{self.context_length:,} tokens. Shorten it."
                )

    def prompt(self, text: str, *, bos: bool, reserve: int = 0) -> Tokens:
        """The prompt's tokens, with room left in the context for `reserve` more."""
        tokens = self.encode(text, bos=bos)
        if not text:
            raise RasteerError("The prompt is empty. Type some text, such as print(str(42")
        if len(tokens) + reserve > self.context_length:
            more = f" and {reserve} more are to follow" if reserve else ""
            raise RasteerError(
                f"The prompt has {len(tokens):,} tokens{more}, past the model's context length of "
                f"{self.context_length:,}. Shorten it."
            )
        self.require_kept(text, tokens)
        return tokens

    def require_kept(self, text: str, tokens: Tokens) -> None:
        """Refuse a text that its tokens do not spell, since a result would be for some other text."""
        if (kept := self._decode(tokens)).endswith(text):
            return
        # Composing an accent loses nothing, nor does the white space that a marker such as <|user|> takes in.
        given, kept = (unicodedata.normalize("NFC", each) for each in (text, kept))
        for marker in filter(None, map(self._markers.get, set(tokens))):
            given, kept = (marker.join(map(str.strip, each.split(marker))) for each in (given, kept))
        changes = () if given in kept else SequenceMatcher(None, given, kept, autojunk=False).get_opcodes()
        for change, start, end, kept_start, _ in changes:
            if change in ("delete", "replace"):
                raise RasteerError(
                    f"This model's tokenizer loses {given[start:end][:40]!r}: it reads "
                    f"{_around(given, start)!r} as {_around(kept, kept_start)!r}. "
                    "Change the text, or use a model whose tokenizer keeps it."
                )

    @cached_property
    def _markers(self) -> dict[int, str]:
        with self._lock:
            return {token: added.content.strip() for token, added in self._tokenizer.added_tokens_decoder.items()}

    def answer(self, prompt: str, answer: str) -> tuple[Tokens, bool]:
        """The answer's tokens after the prompt, and whether joining left the prompt's tokens as they were."""
        if tokens := self._after(prompt, answer):
            return tokens, True
        # Encoded alone, a text gains a leading space in Llama's tokenizer; after a newline it does not.
        return self._after("\n", answer) or self.encode(answer, bos=False), False

    def _after(self, lead: str, text: str) -> Tokens:
        """Nothing, if the text changes the lead's own tokens."""
        before = self.encode(lead, bos=False)
        joined = self.encode(lead + text, bos=False)
        return joined[len(before) :] if joined[: len(before)] == before else ()

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that the tokens add, with the leading space that some tokenizers drop at the start."""
        return self._decoded(tuple(map(int, tokens)))

    def _decode(self, tokens: Tokens) -> str:
        anchor, characters = self._anchor
        return self._whole_text((*anchor, *tokens))[characters:]

    @cached_property
    def _anchor(self) -> tuple[Tokens, int]:
        """Tokens to decode others after, and the length of their own text."""
        tokens = self.encode("a", bos=False)
        return tokens, len(self._whole_text(tokens))

    def _whole_text(self, tokens: Tokens) -> str:
        with self._lock:
            if self._tokenizer.is_fast:  # as in `_encode`, the wrapper costs more than the work
                return self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)
            return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def spell(self, tokens: Sequence[int]) -> str:
        """As `decode`, but what is only part of a character is written as its bytes, such as \\xe5\\x9b."""
        if "\ufffd" not in (text := self.decode(tokens)):
            return text
        with self._lock:
            entries = self._tokenizer.convert_ids_to_tokens(list(map(int, tokens)))
        return b"".join(self._bytes_of(token, entry) for token, entry in zip(tokens, entries, strict=True)).decode(
            errors="backslashreplace"
        )

    def _bytes_of(self, token: int, entry: str) -> bytes:
        if "\ufffd" not in (text := self.decode([token])):
            return text.encode()
        if fallback := re.fullmatch("<0x(..)>", entry):  # SentencePiece's spelling of one byte
            return bytes.fromhex(fallback[1])
        return bytes(map(_BYTE_OF.__getitem__, entry)) if set(entry) <= _BYTE_OF.keys() else text.encode()

    def _token_of(self, text: str) -> int:
        """The one token whose text this is. After a letter or a line break, some tokenizers would join it on."""
        for lead in ("", "\n", "a"):
            tokens = self.encode(lead + text, bos=False)[-1:]
            if tokens and self.decode(tokens) == text:
                return tokens[0]
        pieces = self.texts(self.encode(text, bos=False))
        raise RasteerError(f"A bias is for one token, and this model reads {text[:40]!r} as {pieces[:8]}. Name one.")

    def text_of(self, token: int) -> str:
        """The text of a token id that a user gave."""
        text = self.decode([token]) if token < self._vocabulary_size else ""
        if not text or "\ufffd" in text:
            problem = "only part of a character" if text else "not in this model's vocabulary"
            raise RasteerError(f"The token id {token} is {problem}. Check which model the ids are for.")
        return text

    def texts(self, tokens: Sequence[int]) -> list[str]:
        distinct = {token: self.spell([token]) for token in set(tokens)}
        return [distinct[token] for token in tokens]

    @property
    def has_chat_template(self) -> bool:
        return bool(self._tokenizer.chat_template)

    def chat(self, messages: Sequence[tuple[str, str]]) -> str:
        """The conversation as text. It holds any BOS that the model wants, so encode it with `bos=False`."""
        return render_chat(self._tokenizer, messages)

    @cached_property
    def reply_gap(self) -> str:
        """The space that some templates, such as Llama 2's, put before a reply."""
        with suppress(RasteerError):  # not every template writes the assistant's turns
            if self.chat([("user", "a"), ("assistant", _WORDS)]) == f"{self.chat([('user', 'a')])} {_WORDS}":
                return " "
        return ""

    def in_template(self, tokens: Sequence[int]) -> list[bool]:
        """For each token of a chat prompt, whether it is the template's own and holds nothing that was said."""
        texts = self.texts(tokens)
        marked = self._template_pieces.sub(lambda piece: "\0" * len(piece[0]), "".join(texts))
        ends = accumulate(map(len, texts))
        return [not marked[end - len(text) : end].strip("\0") for text, end in zip(texts, ends, strict=True)]

    @cached_property
    def _template_pieces(self) -> re.Pattern[str]:
        pieces: set[str] = set()
        for roles in (["user", "assistant", "user"], ["system", "user"]):
            with suppress(RasteerError):  # not every template takes a system message
                pieces.update(self.chat([(role, _WORDS) for role in roles]).split(_WORDS))
        pieces.add(self.chat([("user", _WORDS)]).split(_WORDS)[-1])
        longest_first = sorted(filter(str.strip, pieces), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)))
