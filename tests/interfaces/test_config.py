import json
import re

import pytest
import yaml
from omegaconf import OmegaConf

import dualloss as dl
from tests.support.catalogue import VARIANTS, name_of
from tests.support.peers import DEEPFENSE

CLEAN = """\
data:
  label_map: {bonafide: 0, spoof: 1}
  root: ${no.such.key}  # é
model:
  type: StandardDetector
  width: 16
  loss:
    - type: CrossEntropy
      weight: 1e-1
      embedding_dim: ${model.width}
      class_weights: [0.1, 0.9]
    - type: AMSoftmax
      embedding_dim: ${...width}
      s: 32
      m: 0.5
"""
HEAD = {"embedding_dim": 16, "bonafide_label": 0}
SPEC = 0.1 * dl.CrossEntropy(**HEAD, class_weights=[0.1, 0.9]) + dl.AMSoftmax(
    **HEAD, scale=32, margin=0.5
)


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "train.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dl.load(path)

    return load


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "document marks": f"---\n{CLEAN}...\n",
    "letter case": CLEAN.replace("AMSoftmax", "amsoftmax").replace("bonafide", "Bona-fide"),
    "our spellings": CLEAN.replace(" s:", " scale:").replace(" m:", " margin:"),
    "quoted numbers": CLEAN.replace("0.5", '"0.5"').replace("0.9", "'.9'").replace("16", "16.0"),
    "Python's None": CLEAN + "      class_weights: None\n",
    "args": CLEAN.replace("s: 32\n      m: 0.5", "args: {s: 32, m: 0.5}"),
    "json": json.dumps(yaml.safe_load(CLEAN), indent=2),
    "json with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "json with any text": json.dumps(
        {"a": "\U0001f642 ${", "b": "\x7f\ud800", "c": float("nan"), **yaml.safe_load(CLEAN)}
    ),
    "json in utf-16": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode("utf-16"),
    "a stray reference": CLEAN + "note: costs ${\nshell: '${HOME%/*}'\n",
    **{
        f"label_map {names}": CLEAN.replace("{bonafide: 0, spoof: 1}", names)
        for names in (
            "{0: bonafide, 1: spoof}",
            "{'1': spoof, '0': bonafide}",
            "[bonafide, spoof]",
            "[{spoof: 1}, {bonafide: 0}]",
            "{fake: 1, real: 0}",
            "{fake: true, real: false}",
            "{human: 0, spoof: 1}",
        )
    },
    "resolver": CLEAN.replace("s: 32", "s: ${oc.select:no.such.key,32}"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_forms_of_one_file(load, content):
    assert load(content) == SPEC


@pytest.mark.parametrize(
    "content",
    [
        "loss: {type: OCSoftmax, embedding_dim: 4, w_posi: 0.8, w_nega: 0.1, n_classes: 2}",
        "model: {loss: [{type: OCSoftmax, args: {embedding_dim: 4, m_real: .8, m_fake: .1}}]}",
        "base: &b {embedding_dim: 4, w_posi: 0.8}\nloss: {<<: *b, type: OCSoftmax, m_fake: 0.1}",
        "data: ${no}\nloss: {type: OCSoftmax, embedding_dim: 4, m_real: 0.8, m_fake: 0.1}",
        "- {type: OCSoftmax, embedding_dim: 4, m_real: 0.8, m_fake: 0.1}",
        "{type: OCSoftmax, embedding_dim: 4, m_real: 0.8, m_fake: 0.1}",
    ],
)
def test_shapes_of_a_loss_section(load, content):
    assert load(content) == dl.OCSoftmax(embedding_dim=4, m_real=0.8, m_fake=0.1)


def test_asoftmax_keys():
    config = {"type": "ASoftmax", "embedding_dim": 4, "m": 3.0, "iter": 7, "lamb": 1500}
    assert dl.build(config) == dl.ASoftmax(embedding_dim=4, margin=3, iter=7)


def doubling(first, pair):
    return f"k0: {first}\n" + "".join(f"k{i + 1}: {pair.format(i, i + 1)}\n" for i in range(30))


FAULTS = [
    (
        CLEAN.replace("AMSoftmax", "AMSoftmx"),
        "model.loss[1]: unknown loss 'AMSoftmx'; the nearest valid name is 'AMSoftmax'",
    ),
    (CLEAN.replace("class_weights", "class_weight"), "the nearest valid name is 'class_weights'"),
    (CLEAN + "      margin: 0.1", "'m' and 'margin' both set margin"),
    (CLEAN + "      args: {s: 1}", "'s' and 'args.s' both set scale"),
    (CLEAN + "      m: 0.1", "duplicate key m"),
    (CLEAN.replace("0.5", "0,5"), "margin must be a number at least 0, got '0,5'"),
    (CLEAN.replace("1e-1", "heavy"), "weight must be a number, got 'heavy'"),
    (CLEAN.replace("32", "???"), "Missing mandatory value"),
    (CLEAN.replace("model.width", "model.depth"), "model.depth"),
    (CLEAN.replace("model.width", "model.loss"), "model.loss"),
    (CLEAN + "      bonafide_label: 1", "bonafide_label is 1, but the file's label_map gives"),
    (CLEAN + "loss: {type: MSE}", "model.loss and loss differ"),
    (CLEAN.replace("  loss", "  losses"), "found no model.loss or loss"),
    (
        CLEAN.replace("    - type: AM", "\t- type: AM"),
        "'\\t' that cannot start any token at line 12",
    ),
    (CLEAN.encode("cp1252"), "not UTF-8"),
    (CLEAN.replace("{bonafide: 0, spoof: 1}", "bonafide spoof"), "write label_map as in"),
    (CLEAN.replace("{bonafide: 0, spoof: 1}", "{spoof: 1}"), "write label_map as in"),
    (CLEAN.replace("s: 32", "s: ${model.width"), "got '${model.width'"),
    ('{"loss": {"type": "Huber", "delta": 1, "delta": 2}}', "duplicate key delta"),
    ("[" * 40 + "]" * 40, "nests deeper"),
    (json.dumps([0] * 20_000), "passes the limit of 10000 values"),
    (CLEAN.replace("{bonafide: 0, spoof: 1}", "[[real, 0], [fake, 1]]"), "write label_map as in"),
    ("", "found no model.loss"),
    ("loss: []", "expected a mapping with a 'type', or a list of them"),
    ("loss: [{Type: MSE}]", "the key 'type' is missing"),
    ("loss: {type: os.system}", "unknown loss"),
    ("loss: !!python/object/apply:print [hello]", "python/object"),
    ("loss: {type: Huber, delta: '${eval:1}'}", "calls 'eval'"),
    ("f: eval\nloss: {type: Huber, delta: '${${f}:1}'}", "computes the name of a function"),
    ("#" * 2**20 + "\n", "limit of 1048576 bytes"),
    ("[" * 100, "limit of 32 levels"),
    ("loss: &a [*a]", "limit of 10000 values"),
    (doubling("&a0 [x]", "&a{1} [*a{0}, *a{0}]") + "loss: {type: MSE}", "limit of 10000 values"),
    (doubling("x", "${{k{0}}}${{k{0}}}") + "loss: {type: '${k30}'}", "expand past the limit"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_with_its_file(load, content, message):
    with pytest.raises(ValueError, match=rf"train\.yaml: .*{re.escape(message)}"):
        load(content)


@pytest.mark.parametrize("spec", [*VARIANTS, SPEC + dl.MSE().named("l2", input="x")], ids=name_of)
def test_a_spec_writes_a_config_that_builds_it(spec, load):
    assert dl.build(spec.to_config()) == spec
    assert load(yaml.safe_dump({"loss": spec.to_config()})) == spec


def test_hydra_configs(tmp_path):
    import hydra

    (tmp_path / "train.yaml").write_text(CLEAN, encoding="utf-8")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        config = hydra.compose("train", ["model.width=4", "model.loss.1.m=0.1"])
    assert dl.build(config.model.loss[1]) == dl.AMSoftmax(embedding_dim=4, scale=32, margin=0.1)
    assert len(dl.build(config.model.loss).parts) == 2


def test_every_config_that_deepfense_ships():
    paths = sorted(DEEPFENSE.rglob("*.yaml"))
    assert len(paths) == 8
    for path in paths:
        config = OmegaConf.load(path)
        for term, entry in zip(dl.load(path).as_sum().parts, config.model.loss, strict=True):
            assert (name_of(term.spec), term.weight) == (entry.type, entry.get("weight", 1))
            assert term.spec.embedding_dim == entry.embedding_dim
            assert term.spec.bonafide_label == config.data.label_map.bonafide


def test_a_label_map_of_other_classes_sets_nothing(load):
    assert load("label_map: [cat, dog]\nloss: {type: CrossEntropy}") == dl.CrossEntropy()
