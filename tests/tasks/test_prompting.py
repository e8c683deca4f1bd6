"""What the model is given: shots, chat turns and token ids."""

import json

import pandas as pd
import pytest
import transformers

from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.model_text import as_text, typed_prompt
from rasteer_core.tasks.registry import load_task
from tests.tasks import DATA, parse_task
from tests.tiny import make_tokenizer

TURNS = (
    "{% if messages[0].role != 'system' %}[system]\nBe brief.<|endoftext|>\n{% endif %}"
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}<|endoftext|>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
SPACED = (
    "{% for m in messages %}{{ '[I] ' + m.content + ' [/I]' if m.role == 'user' else ' ' + m.content }}{% endfor %}"
)
ROWS = [{"prompt": f"Q{n}", "answer": f" A{n % 3}", "counterfactual": f"R{n}"} for n in range(10)]


def tokenizers(template=None):
    plain = make_tokenizer(bos=True, closers=4)
    plain.chat_template = template
    return plain, Tokenizer(plain, 1024, len(plain))


def leads(task):
    return {row.prompt.removesuffix(row.own_texts[0]) for row in task.split("test")}


@pytest.mark.parametrize("name", ["parentheses", "agreement", "ioi", "verb-choice"])
def test_shots_are_the_same_for_every_row(name):
    assert len(leads(load_task(name, shots=2))) == 1


def test_shots_show_the_subtasks_in_turn_even_on_labels_that_are_wrong_on_purpose():
    rows = [{"prompt": f"f({n}", "answer": ")" * (1 + n % 4), "subtask": n % 4} for n in range(40)]
    (lead,) = leads(load_task(rows, shots=4))
    assert sorted(line.count(")") for line in lead.splitlines()) == [1, 2, 3, 4]


def test_shots_are_shared_where_subtasks_never_repeat_an_answer():
    assert len(leads(load_task(DATA / "verbs.csv", shots=5))) == 1


def test_a_subtask_has_its_own_shots_when_asked():
    rows = [{"prompt": f"{kind}{n}:", "answer": f" to{kind}{n}", "subtask": kind} for n in range(20) for kind in "ab"]
    task = load_task(rows, shots=2, own_shots=True)
    for row in task.examples:
        assert {line[0] for line in row.prompt.splitlines()} == {row.subtask}
    assert task.description["own_shots"] and task.fingerprint != load_task(rows, shots=2).fingerprint
    with pytest.raises(RasteerError, match="Add --shots"):
        load_task(rows, own_shots=True)


def test_a_chat_prompt_is_the_template_s_with_shots_as_earlier_turns():
    plain, tokenizer = tokenizers(TURNS)
    task = load_task(ROWS, chat=True, shots=2)
    text = as_text(task, tokenizer, "m")
    answers = {row["prompt"]: row["answer"].strip() for row in ROWS}
    for row, given in zip(task.examples, text.examples, strict=True):
        shots = [words for role, words in row.messages[:-1] if role == "user"]
        turns = [turn for shot in shots for turn in (("user", shot), ("assistant", answers[shot]))]
        for last, prompt in ((row.prompt, given.prompt), (row.counterfactual[0], given.counterfactual[0])):
            tokens = tokenizer.prompt(prompt, bos=False)
            messages = [{"role": role, "content": words} for role, words in [*turns, ("user", last)]]
            assert list(tokens) == plain.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert len(shots) == 2 and row.prompt not in shots and given.answer == answers[row.prompt]
    assert typed_prompt(text, tokenizer, "Q1") == text.examples[1].prompt
    assert typed_prompt(text, tokenizer, "new").endswith("[user]\nnew<|endoftext|>\n[assistant]\n")
    others = load_task(ROWS), load_task(ROWS, chat=True), load_task(ROWS, chat=True, shots=1)
    assert len({task.fingerprint, *(other.fingerprint for other in others)}) == 4


def test_a_reply_starts_as_the_template_would_write_it():
    row = as_text(load_task(ROWS, chat=True), tokenizers(SPACED)[1], "m").examples[0]
    assert (row.prompt, row.answer) == ("[I] Q0 [/I]", " A0")


def conversation(*turns):
    return [{"role": role, "content": words} for role, words in turns]


def test_a_messages_column_in_every_format():
    rows = [{"messages": conversation(("system", f"S{n}"), ("user", "Q"), ("assistant", f"A{n}"))} for n in range(6)]
    frame = pd.DataFrame(rows)
    task = load_task(rows)
    for data in ("\n".join(map(json.dumps, rows)).encode(), frame.to_parquet(), frame.assign(n=1).to_csv().encode()):
        assert parse_task(data, "t").examples == task.examples
    tokenizer = tokenizers(TURNS)[1]
    row = as_text(task, tokenizer, "m").examples[1]
    assert (row.prompt, row.answer) == ("[system]\nS1<|endoftext|>\n[user]\nQ<|endoftext|>\n[assistant]\n", "A1")
    begun = as_text(load_task([row | {"answer": " more"} for row in rows]), tokenizer, "m").examples[1]
    assert (begun.prompt, begun.answer) == (row.prompt + "A1", " more")
    assert [role for role, _ in load_task(rows, shots=1).examples[0].messages] == [
        "system",
        "user",
        "assistant",
        "user",
    ]


@pytest.mark.parametrize(
    "cell", ["Hi", [], ["Hi"], conversation(("tool", "x")), conversation(("user", None), ("x", ""))]
)
def test_messages_that_are_no_conversation(cell):
    with pytest.raises(RasteerError, match="row 0: the conversation must be like"):
        load_task([{"messages": cell, "answer": "a"}])


def test_a_begun_reply_that_has_lost_its_answer_is_not_taken_for_one():
    rows = [{"messages": conversation(("User ", f"Q{n}"), ("assistant", "It is")), "answer": " A"} for n in range(4)]
    assert load_task(rows).examples[0].messages == (("user", "Q0"), ("assistant", "It is"))
    with pytest.raises(RasteerError, match="row 3: the answer is empty"):
        load_task([*rows[:3], rows[3] | {"answer": None}])


def test_a_model_with_no_template_is_refused_by_name():
    with pytest.raises(RasteerError, match=r"^me/base has no chat template"):
        as_text(load_task("parentheses", chat=True), tokenizers()[1], "me/base")


def said(tokenizer, prompt):
    tokens = tokenizer.prompt(prompt, bos=False)
    return tokenizer.decode(
        [token for token, own in zip(tokens, tokenizer.in_template(tokens), strict=True) if not own]
    )


def test_the_template_s_tokens_are_told_from_what_was_said():
    tokenizer = tokenizers(TURNS)[1]
    assert said(tokenizer, tokenizer.chat([("user", "Be brief."), ("assistant", "user"), ("user", "é\n")])) == (
        "Be brief.useré\n"
    )


def test_token_ids_are_scored_as_those_tokens():
    plain, tokenizer = tokenizers()
    right, wrong = plain.convert_tokens_to_ids(["))", "x"])
    rows = [{"prompt": f"f({n}", "answer_id": right, "wrong_id": wrong} for n in range(9)]
    text = as_text(load_task(rows, shots=1), tokenizer, "m")
    row = text.examples[0]
    assert [tokenizer.answer(row.prompt, answer)[0] for answer in row.offered] == [(right,), (wrong,)]
    assert "))\nf(0" in text.examples[0].prompt and f'{right} is "))" and {wrong} is "x"' in text.notes[-1]
    for token, problem in ((10**6, "not in this model's"), (plain.convert_tokens_to_ids("Ã"), "only part of a")):
        with pytest.raises(RasteerError, match=f"row 0: The token id {token} is {problem}"):
            as_text(load_task([row | {"answer_id": token} for row in rows]), tokenizer, "m")


def test_a_huge_prompt_is_refused_after_little_of_it_is_tokenized():
    tokenizer, lengths = tokenizers()[1], []
    encode = tokenizer._encode
    tokenizer._encode = lambda text: lengths.append(len(text)) or encode(text)
    with pytest.raises(RasteerError, match="10,000,000 characters, far past the model's context"):
        tokenizer.prompt("x " * 5_000_000, bos=True)
    assert sum(lengths) <= 100_000


@pytest.mark.real
def test_smollm_s_own_template():
    plain = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = Tokenizer(plain, 8192, len(plain))
    task = load_task(ROWS, chat=True, shots=2)
    text = as_text(task, tokenizer, "m")
    messages = task.examples[0].messages
    row = text.examples[0]
    tokens = tokenizer.prompt(row.prompt, bos=False) + tokenizer.answer(row.prompt, row.answer)[0]
    whole = plain.apply_chat_template(conversation(*messages, ("assistant", "A0")), return_dict=False)
    assert [*tokens, plain.eos_token_id] == whole[:-1]
    assert said(tokenizer, text.examples[0].prompt) == "".join(words for _, words in messages)
