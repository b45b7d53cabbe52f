import copy
import io
import itertools
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file, save
from torch import nn
from torch.optim.swa_utils import AveragedModel

from cfreg.loops.saving import FORMAT_VERSION
from cfreg.storage import tensors
from tests.support import USUAL, VARIANTS, Regularizer, Variant, assert_same, network, response, total_loss, train


def through_torch(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def options(variant):
    ratio = {"min_ratio": 0.9} if variant.volume else {}
    return {} if variant.target == "representation" else {"max_gap": 0.05, **ratio}


@pytest.mark.parametrize("store", [through_torch, lambda state: load(save(state))])
def test_ten_steps_a_reload_and_ten_more_equal_twenty(variant, store):
    first, first_reg = variant.trained(10, weight=2, seed=3, **options(variant))
    model = network()
    reg = variant.regularizer(model)
    model.load_state_dict(first.state_dict())
    reg.load_state_dict(saved := store(first_reg.state_dict()))
    train(variant, model, reg, range(10, 20))
    for resumed, straight in zip((model, reg), variant.trained(20, weight=2, seed=3, **options(variant)), strict=True):
        assert_same(resumed, straight)
    assert_same(saved, first_reg)  # loading shared no memory


@pytest.mark.filterwarnings("ignore::cfreg.FairnessWarning")
@pytest.mark.parametrize(
    "variant", [pytest.param(v, marks=[pytest.mark.slow] * (str(v) not in USUAL[1:4])) for v in VARIANTS], ids=str
)
def test_resuming_is_exact_among_the_lazy_updates(variant):
    def loss(model, reg, batch):
        return total_loss(model, reg, batches[next(steps) % 7])

    batches, steps = [variant.batch(seed, 256) for seed in range(7)], itertools.count()
    quick = {"adversary_steps": 1} if variant.target == "representation" else options(variant)
    model, reg = variant.trained(401, loss=loss, **quick)
    resumed = variant.regularizer(other := network(), **quick)
    other.load_state_dict(model.state_dict())
    resumed.load_state_dict(load(save(reg.state_dict())))
    for pair in ((model, reg), (other, resumed)):
        steps = itertools.count()
        train(variant, *pair, range(105), loss)  # every schedule comes round in that time
    assert_same(other, model)
    assert_same(resumed, reg)


def test_a_pickle_names_no_internal_module(variant):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    named = set()
    Reader(io.BytesIO(pickle.dumps(variant.trained(3)))).load()
    assert {name for name in named if "cfreg" in name} == {
        "cfreg.ConditionalFairnessRegularizer",
        "cfreg.Hook",
    }


@pytest.mark.parametrize("fitted", [False, True])
def test_a_state_from_before_the_first_batch(variant, fitted):
    reg, batch, loaded = variant.regularizer(), variant.batch(0), variant.warmed()
    if fitted:
        reg.fit(f=batch.f, s=batch.s)
    loaded.load_state_dict(load(save(reg.state_dict())))
    for each in (reg, loaded):
        each(variant.z(batch), f=batch.f, s=batch.s)
    assert_same(loaded, reg)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
class TestCopies:
    def test_a_copy_of_both_trains_on_by_itself(self, variant, clone):
        original = nn.ModuleList(variant.trained(3))
        before, copied = copy.deepcopy(original.state_dict()), clone(original)
        train(variant, *copied, range(3, 6))
        assert_same(copied, nn.ModuleList(variant.trained(6)))
        assert_same(original, before)

    def test_a_copy_of_the_model_is_inert(self, variant, clone):
        model, reg = variant.trained(3)
        batch = variant.batch(0)
        for other in (clone(model), AveragedModel(model)):
            other(batch.x)
            with pytest.raises(RuntimeError, match="captured nothing"):
                reg(f=batch.f, s=batch.s)


def test_a_checkpoint_keeps_what_a_queued_batch_teaches_and_not_its_rows(variant):
    (reg, unsaved), batch = (variant.warmed() for _ in range(2)), variant.batch(9, 5_000)
    size = len(pickle.dumps(reg))
    for each in (reg, unsaved):
        each.penalty(variant.z(batch), batch.f, batch.s)
    state, pickled = reg.state_dict(), pickle.dumps(reg)
    for each in (reg, unsaved):
        each.adversary_step()
        assert_same(each, state)
    assert len(pickled) < size + 5_000


def largest(state):
    return max((key for key in state if key != "layout"), key=lambda key: state[key].numel())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state | {"format_version": torch.tensor(FORMAT_VERSION + 1)}, "newer cfreg"),
        (lambda state: state | {largest(state): state[largest(state)] + 1}, "damaged"),
        (lambda state: state | {largest(state): state[largest(state)].half()}, "damaged"),
        (lambda state: state | {"layout": state["layout"][:-3]}, "damaged"),
        (lambda state: {key: value for key, value in state.items() if key != largest(state)}, "damaged"),
        (lambda state: network().state_dict(), "not a regularizer's"),
        (
            lambda state: Regularizer(target="decision", from_logits=False).state_dict(),
            "the state has (target|from_l|positive)",
        ),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(variant, damage, cause):
    reg = variant.warmed(2)
    with pytest.raises(RuntimeError, match=cause):
        reg.load_state_dict(damage(variant.warmed(3).state_dict()), strict=False)
    assert_same(reg, variant.warmed(2))


def test_a_state_that_lacks_any_part_is_refused():
    def lacking(part):
        for key, value in part.items() if isinstance(part, dict) else enumerate(part if isinstance(part, list) else ()):
            if isinstance(part, dict):
                yield {name: own for name, own in part.items() if name != key}
            for inner in lacking(value):
                yield part | {key: inner} if isinstance(part, dict) else [*part[:key], inner, *part[key + 1 :]]

    variant = Variant("decision", "mixed", volume=True)
    states = list(lacking(tensors.unpack(variant.warmed().state_dict(), FORMAT_VERSION, "a regularizer")[1]))
    for state in states:
        with pytest.raises(RuntimeError, match="lacks its part"):
            variant.regularizer().load_state_dict(tensors.pack(state, FORMAT_VERSION))
    assert len(states) > 80


def test_saving_between_two_updates_does_not_change_the_run(variant):
    saved, unsaved = variant.warmed(48), variant.warmed(48)
    for batch in map(variant.batch, range(48, 58)):
        saved.state_dict()
        for reg in (saved, unsaved):
            reg(variant.z(batch), f=batch.f, s=batch.s)
    assert_same(saved, unsaved)


def test_a_state_that_contradicts_the_declared_kinds_is_refused():
    variant = Variant("decision", "mixed")
    variant.regularizer(continuous="income").load_state_dict(variant.warmed().state_dict())
    with pytest.raises(RuntimeError, match=r"categorical= names f\['income'\]"):
        variant.regularizer(categorical="income").load_state_dict(variant.warmed().state_dict())


def test_a_module_that_has_gained_a_regularizer_loads_its_older_checkpoint(variant):
    older, (model, reg) = nn.ModuleDict({"net": network()}).state_dict(), variant.trained()
    assert not nn.ModuleDict({"net": network(), "reg": Regularizer()}).load_state_dict(older).missing_keys
    found = nn.ModuleDict({"net": model, "reg": reg}).load_state_dict(older, strict=False)
    assert found.missing_keys == ["reg.format_version"]  # This one has learnt something that the checkpoint lacks.


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("fixtures/*.safetensors")), ids=lambda path: path.stem
)
def test_every_released_state_loads_whole(path):
    """Never rewrite these files. Each holds a state, and the penalty that it gave on the batch stored with it."""
    stored, variant = load_file(path), next(v for v in VARIANTS if str(v) == path.stem.partition("-")[2])
    reg = variant.regularizer(**options(variant))
    reg.load_state_dict({key.removeprefix("reg."): value for key, value in stored.items() if key.startswith("reg.")})
    columns = {"dept": [["art", "law", "maths"][code] for code in stored["dept"]], "income": stored["income"]}
    f, s = {name: columns[name] for name in variant.batch(0).f}, ["mw"[code] for code in stored["s"]]
    refitted = "income" in f and variant.target != "representation"  # Its prices are carried over to cells.
    penalty = response(reg, stored["z"], f, s)[0]
    if variant.target not in ("mean", "representation"):  # Those releases counted it from the lowest z.
        penalty -= response(reg, stored["z"] - 1e4, f, s)[0]
    torch.testing.assert_close(penalty, stored["penalty"], rtol=0.05 if refitted else 1e-4, atol=0)
    assert reg(stored["z"].requires_grad_(), f=f, s=s).isfinite()
