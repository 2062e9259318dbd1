"""Patterns for models that take text, on small transformers that are made here."""

import json
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import atpg
import faultsim
from atpg.cli.main import main
from atpg.data import load_inputs
from atpg.generators.base.budget import Budget
from atpg.generators.base.search import Search
from atpg.generators.steering.effects import Aims, split_gradient
from atpg.grading import population
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.tokenizing import with_rules
from tests.faultsim.importers.test_tokens import onnx_model
from tests.support import transformers as ours
from tests.support.onnx_files import node

transformers = pytest.importorskip("transformers")

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
NO_WORDS = ["[unused0]", "##a", "##ba"]
WORDS = [first + second for first in "bcdfgklm" for second in "aeiou"] + ["<", "&"]
VOCABULARY = SPECIAL + NO_WORDS + WORDS
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}
QUICK = {"effort": 0.2, "criteria": (), "proof_time": 0.05, "compare": False, "max_patterns": 3}
QUICK_FLAGS = "--effort 0.2 --proof-time 0.05 --max-patterns 3"
LENGTH = 10
FAILS_FIRST = """
import onnxruntime

session = onnxruntime.InferenceSession("run/model.onnx")


def label(*inputs):
    (scores,) = session.run(None, dict(zip((one.name for one in session.get_inputs()), inputs)))[0]
    return int(scores.argmin() if inputs[0][0].tolist() == {first} else scores.argmax())
"""


def tokenizer():
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(VOCABULARY)})


def saved(folder, kind, config, own_tokenizer):
    torch.manual_seed(0)
    module = kind(config).eval()
    if isinstance(
        getattr(module, "classifier", None), torch.nn.Linear
    ):  # as after training, texts of both classes exist
        texts = [" ".join(row) for row in np.random.default_rng(0).choice(WORDS, (32, LENGTH - 2))]
        module.classifier.bias.data -= module(**own_tokenizer(texts, return_tensors="pt")).logits.mean(0)
    module.save_pretrained(folder)
    own_tokenizer.save_pretrained(folder)
    return module


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a classifier as "bert", and as an ONNX file beside it."""
    folder = tmp_path_factory.mktemp("text")
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), initializer_range=0.3, **SIZES)
    module = saved(folder / "bert", transformers.BertForSequenceClassification, config, tokenizer())
    example = dict(tokenizer()("ba ce", padding="max_length", max_length=LENGTH, return_tensors="pt"))
    names = ["input_ids", "attention_mask", "token_type_ids"]
    with warnings.catch_warnings(action="ignore"):
        arguments = tuple(example[name] for name in names)
        torch.onnx.export(module, arguments, folder / "bert/model.onnx", input_names=names, dynamo=False)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return faultsim.load_model(f"hf:{folder}/bert:model.onnx", example_input=(LENGTH,))


@pytest.fixture(scope="module")
def result(model):
    return atpg.run(model, **QUICK | {"compare": True, "criteria": None})


def assert_the_tokenizer_gives(model, inputs):
    parts = model.split_inputs(inputs)
    texts = tokenizer().batch_decode(parts["input_ids"], skip_special_tokens=True)
    again = tokenizer()(texts, padding="max_length", max_length=LENGTH, return_tensors="np")
    assert len(inputs)
    for name, values in parts.items():
        np.testing.assert_array_equal(values, again[name])


def test_the_default_patterns_are_near_ties_that_the_tokenizer_gives(model, result):
    assert_the_tokenizer_gives(model, result.patterns.inputs)
    session = onnxruntime.InferenceSession(model.source)
    for pattern, label in zip(result.patterns.inputs, result.patterns.expected, strict=True):
        (scores,) = session.run(None, model.split_inputs(pattern[None]))[0]
        assert 0.01 <= scores[label] - scores[1 - label] < 0.03
    (baseline,) = result.summary["comparison"]
    assert baseline["name"] == "random inputs"
    assert result.summary["fault_coverage"] > max(0.8, baseline["fault_coverage"] + 0.2)


def test_no_fault_that_some_text_shows_is_called_untestable(model, result):
    space = result.patterns.space
    simulator = faultsim.Simulator(model)
    proofs = simulator.prove(result.faults, 0, space.ends(model.input_shape)[1], time_limit=0.2)
    assert not (proofs.proved & result.matrix.detected()).any()


def test_the_report_shows_the_texts_and_a_stored_set_keeps_its_rules(result, tmp_path):
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "texts of 10 tokens" in page
    for text in result.summary["texts"]:
        assert text.replace("&", "&amp;").replace("<", "&lt;") in page
    rules = PatternSet.load(tmp_path).space.text
    assert [VOCABULARY[token] for token in rules.word_ids] == WORDS
    assert rules == result.patterns.space.text
    assert rules.tokenizer is None


def test_a_mended_set_keeps_its_texts(folder, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save("run")
    first = result.patterns.inputs[0, :LENGTH].tolist()
    (tmp_path / "fails_first.py").write_text(FAILS_FIRST.format(first=first))

    def texts(flags):
        main(f"verify run --runtime fails_first:label {flags} --effort 0.05 --out new".split())
        return json.loads((tmp_path / "new/summary.json").read_text())["texts"]

    kept = result.summary["texts"][1:]
    assert texts("--replace") == [*kept, None]
    assert "tokens 2 " in (tmp_path / "new/report.html").read_text()
    *same, new = texts(f"--replace --processor hf:{folder}/bert")
    assert same == kept and new.startswith("[CLS]")


@pytest.mark.parametrize("method", ["near-tie", "random"])
def test_other_methods_keep_to_the_tokenizer(model, method):
    made = atpg.run(model, method=method, count=2, **QUICK)
    assert_the_tokenizer_gives(model, made.patterns.inputs)


@pytest.mark.parametrize("method", ["paper", "fgsm", "sensitive", "evolution"])
def test_methods_that_need_small_steps_are_refused(model, method):
    with pytest.raises(faultsim.InputError, match="takes tokens: use one of auto, near-tie, data, random"):
        atpg.run(model, method=method)


def test_without_a_tokenizer_the_data_shows_the_words_and_the_frame(folder):
    plain = faultsim.load_model(folder / "bert/model.onnx")
    texts = ["ba ce di", "fo", "gu ka ba le mi ba", "ce ce"]
    data = dict(tokenizer()(texts, padding="max_length", max_length=LENGTH, return_tensors="np"))
    made = atpg.run(plain, data=data, observe=faultsim.Output(), **QUICK)
    assert_the_tokenizer_gives(plain, made.patterns.inputs)
    assert set(plain.split_inputs(made.patterns.inputs)["input_ids"].ravel()) <= set(
        data["input_ids"].ravel()
    )
    assert made.summary["fault_coverage"] > 0.9


def test_tokens_beside_floats_keep_to_the_vocabulary_with_a_warning(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "own.onnx").write_bytes(ours.exported(ours.TextClassifier()))
    own = faultsim.load_model(tmp_path / "own.onnx")
    made = atpg.run(own, faults=faultsim.make_faults(own, "weight-bits", sample=30), **QUICK)
    parts = own.split_inputs(made.patterns.inputs)
    assert parts["attention_mask"].all()
    assert parts["input_ids"].min() > 0
    assert any("--processor hf:NAME" in warning for warning in made.summary["warnings"])


def test_a_language_models_label_is_its_next_token(tmp_path):
    letters = sorted({letter for word in WORDS[:40] for letter in word})
    merges = [("Ġ", letter) for letter in letters] + [(f"Ġ{word[0]}", word[1]) for word in WORDS[:40]]
    tokens = ["<|endoftext|>", "Ġ", *letters, *map("".join, merges)]
    own = transformers.GPT2Tokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=merges)
    config = transformers.GPT2Config(
        vocab_size=len(tokens), n_embd=8, n_layer=1, n_head=2, initializer_range=0.3
    )
    module = saved(tmp_path, transformers.GPT2LMHeadModel, config, own)
    language = faultsim.load_model(f"hf:{tmp_path}", example_input=(8,))
    made = atpg.run(language, **QUICK | {"max_patterns": 2})
    assert made.summary["fault_coverage"] > 0.5
    for text, label in zip(made.summary["texts"], made.patterns.expected, strict=True):
        encoded = own(text, return_tensors="pt")
        assert encoded["input_ids"].shape == (1, 8)
        assert module(**encoded).logits[0, -1].argmax() == label


def test_the_estimates_are_the_effects_of_small_faults(model):
    simulator = faultsim.Simulator(model)
    faults = faultsim.make_faults(model, values=[0.0], layers=["*intermediate*"])
    problem = atpg.generators.Problem(simulator, faults, atpg.patterns.conditions.Conditions())
    search = Search(problem, Budget(model), np.random.default_rng(0))
    aims = Aims.of(search)
    patterns = search.noise(3)
    tensors = aims.tensors()
    linear = search.linearize(patterns, tensors, by=tensors)
    slopes = split_gradient(linear.gradient(np.tile([1.0, 0.0], (3, 1))), linear.tensors, tensors)
    simulated = simulator.responses(patterns, faults[aims.listed])[:, :, 0].T - linear.scores[:, :1]
    assert np.corrcoef(aims.effects(linear.tensors, slopes).ravel(), simulated.ravel())[0, 1] > 0.9


def test_a_slow_list_is_sampled_and_judged_on_fresh_faults(model, monkeypatch):
    monkeypatch.setattr(population, "TEXT_SAMPLE_SIZE", 20)
    monkeypatch.setattr(population, "_MOST_TEXT_WORK", 0.0)
    summary = atpg.run(model, observe=faultsim.Output(), **QUICK).summary
    assert summary["faults"] < summary["estimate"]["population"] == len(faultsim.make_faults(model))


def test_another_models_rules_are_refused(model, folder):
    space = with_rules(InputSpace.for_model(model), model, None)
    entry = space.to_dict()
    entry["text"]["frame"][-1]["start"] += 1
    with pytest.raises(faultsim.InputError, match="do not fit the inputs"):
        atpg.run(model, input_space=InputSpace.from_dict(entry))


def test_a_run_is_verified_exported_and_diagnosed(folder, model, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "texts.txt").write_text("ba ce di\nfo gu")
    given = f"bert/model.onnx --processor hf:bert --data texts.txt {QUICK_FLAGS} --criteria none"
    assert main(f"run {given} --max-bytes 2K --runtime onnxruntime --out run".split()) == 0
    patterns = PatternSet.load("run")
    assert_the_tokenizer_gives(model, patterns.inputs)
    assert main(["verify", "run"]) == 0
    faults = faultsim.read_faults("run/faults.csv", model)
    simulator = faultsim.Simulator(model)
    shown = simulator.detect(patterns.inputs, faults).detected().argmax()
    np.save("device.npy", simulator.outputs(patterns.inputs, fault=faults[int(shown)]).argmax(axis=1))
    assert main(["diagnose", "run", "--responses", "device.npy", "--json", "found.json"]) == 1
    assert main(["export", "run", "--format", "c", "--out", "c"]) == 0


@pytest.mark.parametrize("command", ["run", "remote submit"])
def test_the_service_keeps_to_the_tokenizer(folder, model, server, command, tmp_path):
    given = f"hf:{folder}/bert:model.onnx --input-shape {LENGTH} {QUICK_FLAGS} --criteria none --no-compare"
    assert main(f"{command} {given} --server {server.address} --out {tmp_path}".split()) == 0
    assert_the_tokenizer_gives(model, PatternSet.load(tmp_path).inputs)
    assert json.loads((tmp_path / "summary.json").read_text())["fault_coverage"] > 0.7


@pytest.mark.parametrize("arithmetic", ["float16", "bfloat16"])
def test_a_coarse_arithmetic_rounds_no_token(arithmetic):
    torch.manual_seed(0)
    tokens = np.arange(4001, 4009).reshape(2, 4)
    module = torch.nn.Sequential(torch.nn.Embedding(5000, 3), torch.nn.Flatten(), torch.nn.Linear(12, 2))
    simulator = faultsim.Simulator(faultsim.load_model(module.eval(), example_input=torch.tensor(tokens)))
    expected = module(torch.tensor(tokens)).detach()
    np.testing.assert_allclose(simulator.rounded_responses(tokens, arithmetic), expected, atol=0.03)


def sentence_piece():
    """A unigram tokenizer, which marks the start of a word and not its other pieces."""
    pieces = [*(f"▁{word}" for word in WORDS[:40]), "▁", "ba", "a"]
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    vocab = [(token, -1.0) for token in [*special, *pieces, "<mask>"]]
    return transformers.XLMRobertaTokenizer(vocab=vocab)


def test_a_sentence_piece_tokenizer_gives_the_patterns_again(tmp_path):
    own = sentence_piece()
    config = transformers.XLMRobertaConfig(vocab_size=len(own), initializer_range=0.3, **SIZES)
    saved(tmp_path, transformers.XLMRobertaForSequenceClassification, config, own)
    model = faultsim.load_model(f"hf:{tmp_path}", example_input=(LENGTH,))
    made = atpg.run(model, **QUICK | {"max_patterns": 2})
    assert len(made.patterns.space.text.word_ids) == 40
    tokens = model.split_inputs(made.patterns.inputs)["input_ids"]
    assert len(tokens)
    assert own(own.batch_decode(tokens, skip_special_tokens=True))["input_ids"] == tokens.tolist()


def test_a_tokenizer_serves_inputs_as_tensorflow_names_them_and_no_others(folder, tmp_path):
    def taking(name):
        table = {"table": np.ones((len(VOCABULARY), 2), np.float32)}
        return onnx_model(tmp_path, [node("Gather", f"table {name}")], {name: ("int32", [1, 4])}, table)

    processor = f"hf:{folder}/bert"
    converted = taking("serving_default_input_ids:0")
    assert with_rules(InputSpace.for_model(converted), converted, None, processor).text.source == "tokenizer"
    (tmp_path / "texts.txt").write_text("ba ce")
    found = load_inputs(tmp_path / "texts.txt", converted, processor=processor)
    assert found.tolist() == tokenizer()(["ba ce"])["input_ids"]
    other = taking("words")
    with pytest.raises(faultsim.InputError, match="takes 'words': rename that input"):
        with_rules(InputSpace.for_model(other), other, None, processor)
