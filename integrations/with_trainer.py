"""The Hugging Face Trainer, on Adult's rows written out as sentences. Lines marked `+` are the added ones.

By default it builds a tiny model and downloads nothing.
Or name one: `python with_trainer.py distilbert/distilbert-base-uncased`.
"""

import sys
import tempfile

import transformers
from datasets import Dataset

import cfreg  # +
from cfreg.huggingface import FairTrainer  # +


def as_text(split, start, stop):
    text = "{sex}, {relationship}, {education}, {occupation}"
    data = Dataset.from_dict({name: values[start:stop] for name, values in split.columns.items()})
    return data.map(lambda row: {"text": text.format(**row), "label": int(row["income"] == ">50K")})


transformers.set_seed(0)
name = sys.argv[1] if len(sys.argv) > 1 else None
rows, epochs, rate = (2_000, 1, 5e-5) if name else (8_000, 4, 2e-3)  # either takes minutes at most on a CPU
seen, new = cfreg.datasets.load_adult()
train, held, test = as_text(seen, 0, rows), as_text(seen, rows, 3 * rows), as_text(new, 0, rows)
if name:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
else:
    tokenizer = transformers.DistilBertTokenizer().train_new_from_iterator(train["text"], 300)
    config = transformers.DistilBertConfig(vocab_size=len(tokenizer), dim=32, hidden_dim=64, n_layers=1, n_heads=2)
    model = transformers.DistilBertForSequenceClassification(config)
train, held, test = (data.map(lambda batch: tokenizer(batch["text"]), batched=True) for data in (train, held, test))

with tempfile.TemporaryDirectory() as folder:
    trainer = FairTrainer(  # + in place of Trainer
        model,
        transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=256,
            learning_rate=rate,
            num_train_epochs=epochs,
            logging_steps=50,
            dataloader_pin_memory=False,
        ),
        train_dataset=train,
        processing_class=tokenizer,
        regularizer=cfreg.ConditionalFairnessRegularizer(model, target="decision", max_gap=0.08),  # +
        f="occupation",  # +
        s="sex",  # +
    )
    trainer.train()
    print(trainer.finish(held))  # + dropout hides part of the gap in training, and these rows show all of it
    decisions = trainer.predict(test).predictions.argmax(1)
print(cfreg.audit(decisions, f=test["occupation"], s=test["sex"], y=test["label"]))  # +
