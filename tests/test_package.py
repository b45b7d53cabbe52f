"""What is promised to users: the public names, a core that stands alone, and the demo."""

import ast
import inspect
import re
import shutil
import zipfile
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import cfreg
from cfreg import huggingface
from tests.support import ROOT, python

OPTIONAL = ["lightning", "transformers", "accelerate", "torchvision", "matplotlib", "pandas", "polars", "safetensors"]
OPTIONAL += ["lightgbm", "xgboost"]

TREES = (
    "weight=1.0, max_gap=None, min_ratio=None, favourable=None, threshold=None, positive_rate=None, propensity='auto', "
    "categorical=None, continuous=None, seed=0"
)

# A change to one of these needs an upgrade step in CHANGELOG.md. The order of keyword-only arguments is free.
SIGNATURES = {
    "ConditionalFairnessRegularizer": "model=None, layer=None, *, target=None, weight=None, max_gap=None, "
    "threshold=None, from_logits=True, select=None, propensity='auto', categorical=None, continuous=None, "
    "adversary=None, optimizer=None, adversary_steps=None, seed=0, process_group=None, positive_rate=None, "
    "min_ratio=None, favourable=None",
    "ConditionalFairnessRegularizer.validate": "self, z=None, *, f, s, sample_weight=None, steer=None",
    "ConditionalFairnessRegularizer.finish": "self, x, *, f=Ellipsis, s=Ellipsis, y=None, max_gap=None, "
    "min_ratio=None, reference=None, pairs='all', certify=0.5, confidence=0.95, cluster=None, sample_weight=None, "
    "batch_size=256",
    "Probabilities": "columns",
    "Each": "columns",
    "Quantity": "values, cuts=None",
    "ConditionalFairnessRegularizer.forward": "self, z=None, *, f, s, sample_weight=None",
    "ConditionalFairnessRegularizer.penalty": "self, z, f, s, *, sample_weight=None",
    "ConditionalFairnessRegularizer.adversary_step": "self, z=None, f=Ellipsis, s=Ellipsis, *, sample_weight=None",
    "ConditionalFairnessRegularizer.fit": "self, *, f, s, sample_weight=None",
    "ConditionalFairnessRegularizer.stats": "self",
    "ConditionalFairnessRegularizer.remove": "self",
    "strip": "model",
    **dict.fromkeys(
        ("baselines.LAFTR", "baselines.ALFR", "baselines.CFAIR"),
        "model=None, layer=None, *, weight=1.0, bins=4, select=None, **options",
    ),
    "tradeoff": "run, methods, *, f, s, y, seeds=3, **options",
    "repair": "scores, x, *, f, s, max_gap=None, min_ratio=None, y=None, certify=0.5, target='decision', "
    "from_logits=True, threshold=0.5, favourable=None, confidence=0.95, cluster=None, sample_weight=None, "
    "categorical=None, continuous=None, seed=0, additive=False, monotone=None, positive_rate=None, reference=None, "
    "pairs='all', use_sensitive=False",
    "Repair.at": "self, strength",
    "explain": "contributions, *, f, s, inputs=None, reference=None, sample_weight=None, cluster=None, "
    "categorical=None, continuous=None, seed=0",
    "Repair.__call__": "self, scores, x, strict=True",
    "Repair.decide": "self, scores, x, strict=True",
    "Repair.features": "self, scores, x, strict=True",
    "Repair.save": "self, path",
    "Repair.to_html": "self, path",
    "load_repair": "path",
    "boosting.FairObjective": f"*, f, s, target='decision', {TREES}",
    "boosting.FairObjective.stats": "self",
    "boosting.FairClassifier": f"estimator, *, target='decision', reference=None, pairs='all', {TREES}",
    "boosting.FairRegressor": f"estimator, *, target='mean', reference=None, pairs='all', {TREES}",
    "boosting.FairClassifier.fit": "self, X, y, *, f, s, sample_weight=None, cluster=None, validation=None, "
    "**fit_params",
    "audit": "y_pred, *, f, s, y=None, sample_weight=None, target='decision', categorical=None, continuous=None, "
    "seed=0, reference=None, favourable=None, cluster=None, scores=None, count=None, data=None, "
    "threshold=None, y_favourable=None",
    "Audit.check": "self, *, max_gap=None, min_ratio=None, min_coverage=0.8, pairs='all'",
    "Audit.to_dict": "self",
    "Audit.to_html": "self, path, check=None",
    "compare": "audits=None, /, **named",
    "probe": "z, *, f, s, sample_weight=None, categorical=None, continuous=None, seed=0",
    "metrics.delta_cf": "y_pred, *, f, s, sample_weight=None, target='decision', categorical=None",
    "metrics.delta_dp": "y_pred, *, s, sample_weight=None, target='decision'",
    "metrics.delta_eo": "y_pred, *, y, s, sample_weight=None, target='decision'",
    "functional.q": "h, s, propensity, *, sample_weight=None",
    "functional.q_surrogate": "h, s, propensity, *, sample_weight=None",
    "functional.weights": "s, propensity",
    "functional.empirical_propensity": "*, f, s, sample_weight=None",
    "training.train": "encoder, head, regularizer, *, x, y, f, s, sample_weight=None, validation=None, epochs=400, "
    "batch_size=512, optimizer=Adadelta, criterion=None, seed=0, progress=False",
    "training.fine_tune_head": "encoder, head, *, x, y, validation, epochs=400, patience=20, batch_size=512, "
    "optimizer=Adadelta, criterion=None, seed=0",
    "datasets.load_adult": "*, include_sensitive=False",
    "huggingface.FairTrainer": "*args, regularizer, f, s, sample_weight=None, steer_by=False, "
    "best_within_budget=None, **kwargs",
}

LAYERS = [
    {"alerts", "datasets", "gaps", "transfers", "_version"},
    {"storage"},
    {"data"},
    {"constraint", "metrics", "functional"},
    {"representation", "auditing"},
    {"loops"},
    {"repairing"},
    {"boosting", "regularizer"},
    {"huggingface", "training", "cli", "baselines"},
    {"__init__"},
    {"demo"},
    {"__main__"},
]


def test_the_public_names():
    modules = {"baselines", "datasets", "functional", "metrics", "training"}
    classes = {
        "Audit",
        "ConditionalFairnessRegularizer",
        "Each",
        "FairnessWarning",
        "Indicators",
        "Probabilities",
        "Quantity",
        "Repair",
    }
    assert set(cfreg.__all__) == classes | modules | {
        "__version__",
        "audit",
        "compare",
        "explain",
        "tradeoff",
        "probe",
        "strip",
        "repair",
        "load_repair",
    }
    exported = {f"{module}.{name}" for module in modules for name in getattr(cfreg, module).__all__}
    assert exported - set(SIGNATURES) == {"datasets.Split", "training.Adversarial", "training.History"}
    assert huggingface.__all__ == ["FairTrainer"]


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_public_signatures(name):
    signature = inspect.signature(eval(f"cfreg.{name}"))
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in signature.parameters.values()])
    found, expected = re.sub(r"<class '.*?(\w+)'>", r"\1", str(bare))[1:-1], SIGNATURES[name]
    assert found.partition("*")[0] == expected.partition("*")[0] and set(found.split(", ")) == set(expected.split(", "))


def test_imports_run_one_way():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "cfreg").rglob("*.py"):
        parts = path.relative_to(ROOT / "cfreg").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                for name in [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]:
                    assert depth.get(name, depth["__init__"]) < depth[parts[0]], (path, name)


def test_no_module_imports_itself_by_way_of_others():
    paths = {path.relative_to(ROOT).with_suffix("").parts: path for path in (ROOT / "cfreg").rglob("*.py")}
    graph = TopologicalSorter()
    for parts, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*parts[: -node.level], *(node.module.split(".") if node.module else ()))
                for alias in node.names:
                    choices = (*base, alias.name), (*base, alias.name, "__init__"), base, (*base, "__init__")
                    graph.add(parts, next(choice for choice in choices if choice in paths))
    assert len(list(graph.static_order())) > 100  # A circle raises.


def test_importing_loads_nothing_optional():
    assert (
        python("-c", f"import sys, cfreg; print(set(sys.modules) & set({[*OPTIONAL, 'sklearn']}))").strip() == "set()"
    )


def test_an_audit_and_trees_do_not_load_torch(tmp_path):
    script = """
import pickle, sys, numpy as np, cfreg, lightgbm
x = np.random.default_rng(0).normal(size=(900, 3))
s = cfreg.Each({"a": x[:, 1] > 0, "b": cfreg.Probabilities({"yes": 1.0 * (x[:, 2] > 0), "no": 1.0 * (x[:, 2] <= 0)})})
model = cfreg.boosting.FairClassifier(lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), weight=0)
decided = pickle.loads(pickle.dumps(model.fit(x, x[:, 0] > 0, f=np.arange(900) % 2, s=s))).predict(x)
pickle.loads(pickle.dumps(cfreg.audit(decided, f=x[:, 0], s=s))).to_html("audit.html")
print(cfreg.metrics.delta_dp(decided, s=x[:, 1] > 0) < 0.2, "torch" in sys.modules)
"""
    assert python("-c", script, cwd=tmp_path).split() == ["True", "False"]


def test_each_class_name_means_one_thing():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "cfreg").rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_the_optional_modules_load_on_first_use():
    script = "import cfreg; print(cfreg.boosting.FairClassifier.__name__, cfreg.huggingface.FairTrainer.__name__)"
    assert python("-c", script).split() == ["FairClassifier", "FairTrainer"]


@pytest.mark.slow
def test_the_wheel_holds_only_cfreg_and_its_demo_needs_nothing_optional(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*venv*")
    )
    python("-c", f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})", cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        assert {name.split("/")[0] for name in wheel.namelist()} == {"cfreg", f"cfreg-{cfreg.__version__}.dist-info"}
        assert {"cfreg/py.typed", "cfreg/datasets/CREDIT.txt"} <= set(wheel.namelist())

    script = f"""
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {OPTIONAL} else find(name, *rest)  # as if not installed
import cfreg.demo
assert "installed" in cfreg.__file__
cfreg.demo.main(["--html", "audit.html"])
assert cfreg.audit([0, 1] * 100, f=[row / 200 for row in range(200)], s=[0, 1] * 100).gap > 0.9
"""
    output = python("-c", script, cwd=tmp_path / "installed")
    gaps = {
        name: float(gap) for name, gap in re.findall(r"^(plain|fair \w+)[^:\d]+ 0\.\d+ +(0\.\d+)", output, re.MULTILINE)
    }
    assert max(gaps["fair decisions"], gaps["fair representation"]) < 0.08 and gaps["plain"] > 0.15
    assert "Certified against a gap of at most 0.08" in output and (tmp_path / "installed" / "audit.html").exists()
