"""A small pretrained model, fine-tuned on real sentences until it knows them by heart."""

import csv
import tarfile

import pandas as pd
import torch
from torch import Tensor, nn

from .data import Part, Task
from .sources import SOURCES, fetch

MODEL = "google/bert_uncased_L-2_H-128_A-2"
TOKENS = 32


def snippets(seed: int) -> Task:
    """Sentences whose sentiment was rated by the people of Hutto and Gilbert's study (2014). F is the label.

    S is whether a sentence comes from a film review. Rows are dropped at random until two thirds of those are
    favourable, and one third of the rest, so a model is paid for noticing the topic.
    """
    from transformers import AutoTokenizer

    with tarfile.open(fetch(SOURCES["snippets"])) as archive:
        frame = pd.concat(
            pd.read_csv(
                archive.extractfile(f"hutto_ICWSM_2014/{name}Snippets_GroundTruth.txt"),
                sep="\t", names=["id", "rating", "text"], quoting=csv.QUOTE_NONE, encoding_errors="replace",
            ).assign(s=int(name == "movieReview"))
            for name in ("movieReview", "nytEditorial", "amazonReview")
        )  # fmt: skip
    frame = frame[frame.rating.abs() >= 0.3].drop_duplicates("text").sample(frac=1, random_state=seed)
    cells = frame.groupby([frame.s, frame.rating > 0])
    most = cells.size().unstack().min(axis=1).to_numpy()[frame.s]
    frame = frame[cells.cumcount() < most / (1 + (frame.s != (frame.rating > 0)))].sample(frac=1, random_state=seed)
    x = AutoTokenizer.from_pretrained(MODEL)(list(frame.text), padding="max_length", truncation=True, max_length=TOKENS)
    y = torch.tensor(frame.rating.to_numpy() > 0)
    whole = Part(torch.tensor(x["input_ids"]), y.float(), y.long(), torch.tensor(frame.s.to_numpy()))
    return Task(whole[:4_000], whole[6_500:], 128, 8, 3e-4, decay=True, validation=whole[4_000:6_500], encoder=Encoder)


class Encoder(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.bert = AutoModel.from_pretrained(MODEL, hidden_dropout_prob=0, attention_probs_dropout_prob=0)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.bert(part, attention_mask=part > 0).pooler_output for part in tokens.split(256)])
