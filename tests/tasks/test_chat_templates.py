"""Chat templates that think, tell the date or are edited, and tokenizers that lose text."""

import json
import shutil

import pytest
import transformers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as RawTokenizer

from rasteer_core import RasteerError, Study
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.tasks.encoding import encode_task
from rasteer_core.tasks.model_text import as_text
from rasteer_core.tasks.registry import load_task
from tests.tasks import DATA
from tests.tasks.test_prompting import said, tokenizers
from tests.tiny import make_tokenizer

QUESTION = "<|im_start|>user\nName the capital of France in one word.<|im_end|>\n<|im_start|>assistant\n"


def first_row(template, file):
    plain, tokenizer = tokenizers((DATA / template).read_text())
    return plain, tokenizer, as_text(load_task(DATA / file, chat=True), tokenizer, "m").examples[0]


@pytest.mark.parametrize("template", ["always-thinks.jinja", "can-think.jinja"])
def test_the_answer_follows_one_closed_thought(template):
    _, tokenizer, row = first_row(template, "capitals.jsonl")
    assert (row.prompt, row.answer) == (f"{QUESTION}<think>\n\n</think>\n\n", "Paris")
    assert said(tokenizer, row.prompt) == "Name the capital of France in one word."


def test_a_thought_in_other_marks_is_closed_and_the_user_s_own_is_not():
    assert tokenizers("{{ messages[0].content }}[THINK]")[1].chat([("user", "a")]) == "a[THINK]\n\n[/THINK]\n\n"
    assert tokenizers("{{ messages[0].content }}")[1].chat([("user", "a <think>")]) == "a <think>"


@pytest.mark.parametrize("template", ["always-thinks.jinja", "can-think.jinja"])
def test_a_reply_begun_with_thoughts_is_continued_as_transformers_does(template):
    plain, tokenizer, row = first_row(template, "thought-prefill.jsonl")
    messages = json.loads((DATA / "thought-prefill.jsonl").read_text().splitlines()[0])["messages"]
    expected = plain.apply_chat_template(messages, continue_final_message=True, return_dict=False)
    assert list(tokenizer.prompt(row.prompt, bos=False)) == expected
    assert (row.prompt.count("<think>"), row.answer) == (1, " Paris")


def test_the_date_is_pinned_however_it_is_asked_for():
    assert first_row("dated.jinja", "capitals.jsonl")[2].prompt == (
        f"<|im_start|>system\nToday is 15 October 2025.<|im_end|>\n{QUESTION}"
    )
    template = "\n{% set form = '%b %-d, %Y' %}{% if strftime_now is defined %}{{ strftime_now(form) }}{% endif %}"
    assert tokenizers(template)[1].chat([("user", "a")]) == "\nOct 15, 2025"


@pytest.mark.slow
def test_an_edited_template_changes_chat_results_and_no_others(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "chat")

    def results(template):
        (folder / "chat_template.jinja").write_text(template)
        return [Study(folder, DATA / "capitals.jsonl", chat=chat).evaluate() for chat in (True, False)]

    first, plain = results("A {{ messages[0].content }}")
    second, plain_again = results("{{ messages[0].content }} B")
    assert first.prompts["margin_before"][0] != second.prompts["margin_before"][0]
    assert plain.provenance == plain_again.provenance and first.provenance != second.provenance
    assert second.provenance["settings"]["chat_date"] == "2025-10-15"


def normalising(normalizer):
    plain = make_tokenizer()
    plain.backend_tokenizer.normalizer = normalizer
    return Tokenizer(plain, 1024, len(plain))


@pytest.mark.parametrize("role", ["prompt", "answer", "wrong", "counterfactual"])
def test_a_row_whose_text_is_lost_is_refused_with_what_is_lost(role):
    tokenizer = normalising(normalizers.Replace("~", ""))
    rows = [{"prompt": f"f({n}", "answer": ")", "wrong": "]", "counterfactual": f"f[{n}"} for n in range(5)]
    assert len(encode_task(load_task(rows), tokenizer, bos=True).rows) == 5
    rows[3][role] = "a~b"
    with pytest.raises(RasteerError, match=r"row 3: This model's tokenizer loses '~': it reads 'a~b' as .*ab'"):
        encode_task(load_task(rows), tokenizer, bos=True)


def test_a_typed_prompt_is_refused_only_if_its_own_text_is_lost():
    tokenizer = normalising(normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase(), normalizers.Strip()]))
    assert tokenizer.prompt("cafe\u0301(1", bos=True) == tokenizer.prompt("café(1", bos=True)
    for prompt, lost in (("print(X", "'X'"), ("f(1\n", r"'\\n'"), (" ", "' '")):
        with pytest.raises(RasteerError, match=f"loses {lost}"):
            tokenizer.prompt(prompt, bos=False)


def test_spaces_that_sentencepiece_adds_or_a_marker_takes_in_are_no_loss():
    raw = RawTokenizer(models.BPE({piece: n for n, piece in enumerate(["<unk>", *"▁ab\n"])}, [], unk_token="<unk>"))
    raw.pre_tokenizer = pre_tokenizers.Metaspace()
    raw.decoder = decoders.Metaspace()
    raw.add_special_tokens(["<unk>", AddedToken("<|user|>", rstrip=True)])
    tokenizer = Tokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=raw), 99, 99)
    assert tokenizer.prompt("a<|user|>\nb a", bos=False)
    with pytest.raises(RasteerError, match=r"loses 'é': it reads 'aéb' as .*a<unk>b"):
        tokenizer.prompt("aéb", bos=False)
