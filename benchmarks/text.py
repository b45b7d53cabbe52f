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

    S is where a sentence comes from: a film review or an editorial, against a product review or a tweet.
    """
    from transformers import AutoTokenizer

    with tarfile.open(fetch(SOURCES["snippets"])) as archive:
        frame = pd.concat(
            pd.read_csv(
                archive.extractfile(f"hutto_ICWSM_2014/{name}_GroundTruth.txt"),
                sep="\t", names=["id", "rating", "text"], quoting=csv.QUOTE_NONE, encoding_errors="replace",
            ).assign(s=number // 2)
            for number, name in enumerate(["movieReviewSnippets", "nytEditorialSnippets", "amazonReviewSnippets", "tweets"])
        )  # fmt: skip
    frame = frame[frame.rating.abs() >= 0.5].drop_duplicates("text").sample(frac=1, random_state=seed)
    x = AutoTokenizer.from_pretrained(MODEL)(list(frame.text), padding="max_length", truncation=True, max_length=TOKENS)
    y = torch.tensor(frame.rating.to_numpy() > 0)
    whole = Part(torch.tensor(x["input_ids"]), y.float(), y.long(), torch.tensor(frame.s.to_numpy()))
    return Task(whole[:4_000], whole[7_000:], 128, 10, rate=3e-4, validation=whole[4_000:7_000], encoder=Encoder)


class Encoder(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.bert = AutoModel.from_pretrained(MODEL, hidden_dropout_prob=0, attention_probs_dropout_prob=0)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.bert(part, attention_mask=part > 0).pooler_output for part in tokens.split(256)])
