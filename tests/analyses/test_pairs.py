"""Which counterfactual each analysis patches from, under tokenizers that keep a pair's length and ones that do not."""

import shutil
from dataclasses import replace

import pytest
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.common.pairs import choose_pairs, open_parentheses, side_by_side, without_opener
from rasteer_core.experiments.definitions import circuit as baseline
from rasteer_core.intervention import UNSTEERED
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import paper_template, parentheses_task
from rasteer_core.tasks.task import Task
from tests.tiny import given

# As in Llama 3, a word takes the sign before it.
LLAMA_3_PIECES = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s"
PAPER = Task("paper", tuple(row for split in ("train", "test") for row in parentheses_task(0).split(split)[:16]))


@pytest.fixture(scope="module")
def joining(tiny, tmp_path_factory):
    """`(str` and `((` are tokens, and `+str` is none. So only the innermost `(` can become `+`."""
    tokenizer = Tokenizer(models.BPE())
    pieces = pre_tokenizers.Split(Regex(LLAMA_3_PIECES), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    texts = ["((1", "str", "1-str", *(paper_template(depth, 1) + ")" * depth for depth in range(1, 5))]
    tokenizer.train_from_iterator(texts, trainer)
    folder = shutil.copytree(tiny("llama"), tmp_path_factory.mktemp("joining") / "model")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    return folder


def last_lines(folder, task, **options):
    """Each chosen pair, without its number: the counterfactual's last line and the rival."""
    setup = setup_of(Study(folder, task))
    pairs = choose_pairs(setup, ["train"], 16, **options)
    decode = setup.tokenizer.decode
    lines = {(decode(row.counterfactual).split("\n")[-1].rstrip("0123456789"), decode(row.rival)) for row in pairs.rows}
    return lines, " ".join(pairs.notes)


def test_effects_keep_the_doubled_bracket_and_edges_take_a_plus(tiny):
    doubled, notes = last_lines(tiny(), PAPER)
    assert doubled == {("print((" + "str(" * inner, "") for inner in range(4)}
    assert notes == ""
    plus, notes = last_lines(tiny(), PAPER, plus_first=True)
    assert all(line.count("+") == 1 and rival == ")" * line.count("(") for line, rival in plus)
    assert len({line.index("+") for line, _ in plus}) > 1
    assert "In 2-paren, 3-paren and 4-paren, the counterfactual has one open ( as +" in notes
    assert "leaves out 1-paren" in notes


@pytest.mark.slow
def test_a_pair_that_the_tokenizer_breaks_falls_back_to_one_that_lines_up(joining):
    lines, notes = last_lines(joining, PAPER)
    assert {line for line, _ in lines} == {"print((", "print(str+", "print(str(str+", "print(str(str(str+"}
    assert notes == "In 2-paren, 3-paren and 4-paren, the counterfactual has one open ( as +."
    effects = Study(joining, PAPER).effects(prompts=8)
    assert effects.by_subtask["patching"].notna().all()
    assert notes in effects.notes
    encode = lambda text: setup_of(Study(joining, PAPER)).tokenizer.encode(text, bos=False)  # noqa: E731
    assert without_opener("print(str(1", 5, encode) == "print-str(1"
    assert without_opener("print(str(1", 5, encode, "+") is None


@pytest.mark.slow
def test_the_papers_baseline_falls_back_too(joining, monkeypatch):
    setup = setup_of(Study(joining, PAPER))
    # It patches only prompts that the model gets right, and a random model has few.
    run = baseline.outcomes(setup, UNSTEERED, "train", 10).compute()
    monkeypatch.setattr(baseline, "outcomes", lambda *_: given(replace(run, correct=run.correct | True)))
    how, fallback = baseline.patched_heads(setup, 1, each_position=False).notes
    assert "4 training prompts" in how
    assert fallback.startswith("In 2-paren, 3-paren and 4-paren")


@pytest.mark.slow
def test_a_files_own_counterfactuals_are_never_swapped_and_a_subtask_without_any_is_named(joining):
    rows = [{**vars(row), "counterfactual": row.counterfactual[0]} for row in PAPER.examples]
    names = ("prompt", "answer", "subtask", "split", "counterfactual")
    task = [{name: row[name] for name in names} for row in rows]
    for plus_first in (False, True):
        lines, notes = last_lines(joining, task, plus_first=plus_first)
        assert lines == {("print((", "")}
        assert "leaves out 2-paren, 3-paren and 4-paren" in notes


def test_edges_need_no_counterfactuals_where_brackets_are_closed(tiny):
    bare = replace(PAPER, examples=tuple(replace(row, counterfactual=None) for row in PAPER.examples))
    assert last_lines(tiny(), bare, plus_first=True) == last_lines(tiny(), PAPER, plus_first=True)
    with pytest.raises(RasteerError, match="No train row of paper has a counterfactual"):
        last_lines(tiny(), bare)


def test_only_open_parentheses_in_code_are_offered():
    assert open_parentheses('# a (\nf(g(1), "(", [h(2') == [7, 21]


def test_tokens_stand_side_by_side_from_just_before_they_part(setup):
    prompt, other = (setup.tokenizer.encode(text, bos=True) for text in ("1234(5", "1234 (5"))
    assert side_by_side(setup.tokenizer, prompt, other).splitlines() == [
        "Prompt         (7 tokens): … «3» «4» «(» «5»",
        "Counterfactual (8 tokens): … «3» «4» «␣» «(» «5»",
    ]
