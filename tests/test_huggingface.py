import numpy as np
import peft
import pytest
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file

import cfreg
from cfreg.huggingface import STATE_FILE, FairTrainer, _Collator
from tests.support import VARIANTS, Regularizer, Variant, assert_near, assert_same

pytestmark = pytest.mark.ci

VARIANT = Variant("decision", "categorical")


def tiny(variant):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8,
        initializer_range=0.5, hidden_dropout_prob=0, attention_probs_dropout_prob=0,
        num_labels=1 if variant.target in ("mean", "score") else 2,
    )  # fmt: skip
    return transformers.BertForSequenceClassification(config)


def make(variant, folder, arguments=None, weight=40, max_gap=None, positive_rate=None, **changes):
    rows, model = variant.batch(0, 192), tiny(variant)
    labels = rows.y if variant.target in ("mean", "score") else rows.y.long()
    data = Dataset.from_dict(
        {"input_ids": (rows.x + 8).long(), "label": labels, "sex": rows.s, "note": ["unused"] * 192} | rows.f
    )
    defaults = {
        "per_device_train_batch_size": 32,
        "max_steps": 6,
        "optim": "sgd",
        "learning_rate": 0.05,
        "save_steps": 3,
        "logging_steps": 3,
    }
    layer = "bert.pooler" if variant.target == "representation" else None
    reg = Regularizer(model, layer, target=variant.target, weight=weight, max_gap=max_gap, positive_rate=positive_rate)
    settings = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **defaults | (arguments or {}))
    return changes.pop("kind", FairTrainer)(
        model,
        settings,
        train_dataset=data,
        eval_dataset={"dev": data.select(range(96)), "test": data.select(range(96, 192))},
        **{"regularizer": reg, "f": list(rows.f), "s": "sex"} | changes,
    )


def trained(*arguments, **options):
    trainer = make(*arguments, **options)
    trainer.train()
    return trainer


def summed_loss(outputs, labels, num_items_in_batch):
    return torch.nn.functional.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


MICRO = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 4}


@pytest.mark.parametrize(
    "variant",
    [VARIANT, *(pytest.param(v, marks=pytest.mark.slow) for v in VARIANTS if v.kind == "mixed" and not v.volume)],
    ids=str,
)
def test_accumulation_and_resuming(variant, tmp_path):
    straight = trained(variant, tmp_path / "a")
    assert_near(trained(variant, tmp_path / "b", MICRO).model, straight.model, 1e-4)
    resumed = make(variant, tmp_path / "c")
    resumed.train(str(tmp_path / "a" / "checkpoint-3"))
    assert_same(resumed.model, straight.model)
    assert_same(resumed.regularizer, straight.regularizer)


def test_accumulation_under_a_loss_that_the_user_scales(tmp_path):
    expected = trained(VARIANT, tmp_path).model
    assert_near(trained(VARIANT, tmp_path, MICRO, compute_loss_func=summed_loss).model, expected, 1e-4)
    with pytest.raises(AssertionError):  # the penalty is large enough for that to mean something
        assert_near(trained(VARIANT, tmp_path, weight=0).model, expected, 1e-3)


def test_logs_evaluation_and_a_clean_model(tmp_path):
    trainer = trained(VARIANT, tmp_path, f="label")
    assert {"fairness/gap", "fairness/weight", "fairness/coverage"} <= set(trainer.state.log_history[0])
    bare = trainer.train_dataset.remove_columns(["sex", "dept"])
    assert trainer.evaluate(bare)["eval_loss"] == trainer.evaluate(trainer.train_dataset)["eval_loss"]
    assert trainer.predict(trainer.train_dataset.remove_columns("label")).predictions.shape == (192, 2)
    trainer.save_model(tmp_path / "model")
    assert not (tmp_path / "model" / STATE_FILE).exists()
    assert set(load_file(tmp_path / "model" / "model.safetensors")) == set(tiny(VARIANT).state_dict())


EVALUATED = {"eval_strategy": "steps", "eval_steps": 3, "per_device_eval_batch_size": 40}


def test_evaluation_reports_each_sets_gap_and_only_the_named_one_steers(tmp_path):
    plain, watched = trained(VARIANT, tmp_path), trained(VARIANT, tmp_path, EVALUATED)
    assert_same(watched.model, plain.model)
    found = watched.evaluate()
    for name, rows in watched.eval_dataset.items():
        decisions = watched.predict(rows).predictions.argmax(1)
        gap = cfreg.metrics.delta_cf(decisions, f=rows["dept"], s=rows["sex"])
        assert found[f"eval_{name}_fairness_gap"] == pytest.approx(gap) and gap > 0
    by_dev, by_test = (
        trained(VARIANT, tmp_path, EVALUATED, steer_by=name).model.classifier.weight for name in ("dev", "test")
    )
    assert not by_dev.equal(by_test) and not by_dev.equal(plain.model.classifier.weight)
    with pytest.raises(ValueError, match=r"one of \['dev', 'test'\]"):
        make(VARIANT, tmp_path, EVALUATED, steer_by=True)
    with pytest.raises(ValueError, match="eval_strategy"):
        make(VARIANT, tmp_path, steer_by="dev")
    unknown = plain.train_dataset.map(lambda row: {"sex": None})
    assert set(plain.evaluate(unknown)) < set(plain.evaluate(plain.train_dataset))
    with pytest.warns(cfreg.FairnessWarning, match="reports no gap.*changed"):
        plain.evaluate(plain.train_dataset.remove_columns("dept").map(lambda row: {"dept": 1}))


def test_each_attribute_is_trained_and_evaluated_on_its_own(tmp_path):
    trainer = make(VARIANT, tmp_path, EVALUATED, f=None, s=cfreg.Each(["sex", "dept"]), steer_by="dev")
    rows = trainer.train_dataset = trainer.train_dataset.map(lambda row: {"sex": row["sex"] if row["label"] else None})
    trainer.train()
    found, decisions = trainer.evaluate(rows), trainer.predict(rows).predictions.argmax(1)
    for name in ("sex", "dept"):
        gap = cfreg.metrics.delta_dp(decisions, s=list(rows[name]))
        assert found[f"eval_fairness_gap/{name}"] == pytest.approx(gap)


def test_a_private_method_that_has_gone_is_an_error(tmp_path, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_load_best_model")
    with pytest.raises(RuntimeError, match="_load_best_model"):
        make(VARIANT, tmp_path)


def test_the_best_checkpoint_is_the_best_within_the_budget(tmp_path):
    best = EVALUATED | {"eval_steps": 1, "save_steps": 1, "load_best_model_at_end": True}
    best |= {"metric_for_best_model": "dev_fairness_gap", "greater_is_better": True}  # so the best is the unfairest
    history = trained(VARIANT, tmp_path / "a", best, weight=0, max_gap=0.5).state.log_history
    gaps = sorted({entry["eval_dev_fairness_gap"] for entry in history if "eval_dev_fairness_gap" in entry})
    trainer = trained(VARIANT, tmp_path / "b", best, weight=0, max_gap=gaps[1])
    assert trainer.evaluate()["eval_dev_fairness_gap"] == gaps[1]
    with pytest.warns(cfreg.FairnessWarning, match="No evaluation met the budget"):
        trained(VARIANT, tmp_path / "c", best, weight=0, max_gap=gaps[0] / 2, best_within_budget=True)
    with pytest.raises(ValueError, match="needs a regularizer with max_gap"):
        make(VARIANT, tmp_path, best, best_within_budget=True)


def test_the_best_checkpoints_threshold_comes_back_under_save_only_model(tmp_path):
    best = EVALUATED | {"eval_steps": 1, "save_steps": 1, "load_best_model_at_end": True, "greater_is_better": True}
    best |= {"metric_for_best_model": "dev_loss"}
    whole, light = (
        trained(VARIANT, tmp_path / str(only), best | {"save_only_model": only}, positive_rate=0.3)
        for only in (False, True)
    )
    assert whole.state.best_global_step < whole.state.global_step
    assert light.regularizer.threshold == whole.regularizer.threshold


def test_f_and_s_are_neither_moved_nor_rounded():
    rows = [{"income": 16_777_217.25, "sex": 1}]
    ours = _Collator(lambda rows: {}, ["income", "sex"], [])(rows)["cfreg_columns"]
    assert type(ours["income"]) is np.ndarray and ours["income"][0] == 16_777_217.25


def test_a_missing_column_or_state_is_named(tmp_path):
    with pytest.raises(ValueError, match="no column 'gender'"):
        trained(VARIANT, tmp_path, s="gender")
    trained(VARIANT, tmp_path)
    (tmp_path / "checkpoint-3" / STATE_FILE).unlink()
    with pytest.raises(FileNotFoundError, match="cannot resume exactly"):
        make(VARIANT, tmp_path).train(str(tmp_path / "checkpoint-3"))


def test_set_ups_that_cannot_work_are_refused_with_their_cause(tmp_path, monkeypatch):
    settings = transformers.TrainingArguments(tmp_path, use_cpu=True)
    ours = {"regularizer": Regularizer(model := tiny(VARIANT), target="decision"), "f": None, "s": "sex"}
    with pytest.raises(ValueError, match="model_init"):
        FairTrainer(args=settings, model_init=lambda: tiny(VARIANT), **ours)
    with pytest.raises(ValueError, match="does not hook this model"):
        FairTrainer(tiny(VARIANT), settings, **ours)
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    with pytest.raises(ValueError, match=r"2 GPUs.*DataParallel.*torchrun"):
        FairTrainer(model, settings, **ours)


def test_peft_works_once_it_has_wrapped_the_model_and_is_named_before():
    batch, config = VARIANT.batch(0), peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query"])
    early = Regularizer(model := tiny(VARIANT), "classifier", target="decision")
    model = peft.get_peft_model(model, config)
    late = Regularizer(model, target="decision")
    model(input_ids=(batch.x + 8).long())
    with pytest.raises(RuntimeError, match="after get_peft_model"):
        early(f=batch.f, s=batch.s)
    assert late(f=batch.f, s=batch.s).requires_grad


class OwnLoss(FairTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


class Inherited(FairTrainer):
    def compute_loss(self, *args, **kwargs):
        return super().compute_loss(*args, **kwargs)


@pytest.mark.parametrize("kind", [OwnLoss, Inherited])
def test_a_subclass_with_its_own_loss_gets_the_penalty_once(kind, tmp_path):
    trainer = trained(VARIANT, tmp_path, MICRO, kind=kind)
    assert_near(trainer.model, trained(VARIANT, tmp_path).model, 1e-4)
    assert "eval_dev_fairness_gap" in trainer.evaluate()


def test_a_step_that_bypasses_the_penalty_is_an_error(tmp_path):
    trainer = make(VARIANT, tmp_path)
    trainer.compute_loss = lambda model, inputs, **_: model(inputs["input_ids"]).logits.sum()
    with pytest.raises(RuntimeError, match="compute_loss"):
        trainer.train()


def test_the_best_evaluation_is_saved_though_no_checkpoint_is_due(tmp_path):
    arguments = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 6, "load_best_model_at_end": True}
    trainer = trained(
        VARIANT, tmp_path, arguments | {"metric_for_best_model": "dev_loss", "greater_is_better": True}, 0, 0.99
    )
    assert trainer.state.best_global_step < 6
    assert trainer.state.best_model_checkpoint.endswith(f"-{trainer.state.best_global_step}")


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_finishing_under_lora_is_saved_with_the_adapter(family, tmp_path, monkeypatch):
    """GPT-2's head has no bias, and runs on every token."""
    monkeypatch.setattr("cfreg.repairing.constants.STEPS", 200)

    def base():
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=16, n_embd=16, n_layer=1, n_head=1, pad_token_id=0, initializer_range=0.3
        )
        if family == "Bert":
            config = tiny(VARIANT).config
            config.update({"hidden_size": 32, "initializer_range": 0.1})
        return transformers.AutoModelForSequenceClassification.from_config(config)

    def rows(seed, size):
        batch = VARIANT.batch(seed, size)
        tokens = torch.nn.functional.pad((batch.x + 8).long(), (0, 1))
        return Dataset.from_dict({"input_ids": tokens, "label": batch.y.long(), "sex": batch.s, "id": range(size)})

    model = peft.get_peft_model(base(), peft.LoraConfig(task_type="SEQ_CLS", r=2, fan_in_fan_out=family == "GPT2"))
    settings = transformers.TrainingArguments(
        tmp_path, use_cpu=True, disable_tqdm=True, max_steps=40, learning_rate=0.02, save_strategy="no",
        per_device_train_batch_size=64, per_device_eval_batch_size=500,
    )  # fmt: skip
    reg = Regularizer(model, target="decision", weight=0)
    trainer = FairTrainer(model, settings, train_dataset=rows(0, 2_000), regularizer=reg, f=None, s="sex")
    trainer.train()
    record = trainer.finish(rows(1, 4_000), max_gap=0.12, cluster="id")
    assert record.certified and record.before.gap > 0.2 and record.after.accuracy > 0.5
    trainer.save_model(tmp_path / "adapter")
    loaded, new = peft.PeftModel.from_pretrained(base(), tmp_path / "adapter"), rows(2, 5_000)[:]
    assert (
        cfreg.metrics.delta_dp(loaded(input_ids=torch.tensor(new["input_ids"])).logits.argmax(1), s=new["sex"]) < 0.12
    )


@pytest.mark.parametrize(
    "s", [cfreg.Quantity("income"), cfreg.Each({"pay": cfreg.Quantity("income", [5e4]), "sex": "sex"})]
)
def test_a_column_as_a_quantity(s, tmp_path):
    trainer = trained(Variant("decision", "mixed"), tmp_path, f="dept", s=s)
    assert len(trainer.regularizer._loop.banding.histograms) == 1 and "eval_dev_fairness_gap" in trainer.evaluate()
