"""LightGBM and XGBoost on a DataFrame with categories. Lines marked `+` are the added ones."""

import pandas as pd
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

import cfreg  # +

train, test = (pd.DataFrame(split.columns) for split in cfreg.datasets.load_adult())
people = pd.concat([train, test], ignore_index=True)
x = people.drop(columns=["sex", "income"])
x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
y, f, s = people.income, people.occupation, people.sex
seen, new = slice(len(train)), slice(len(train), None)

audits = {}
for name, trees in {
    "LightGBM": LGBMClassifier(n_estimators=200, verbose=-1),
    "XGBoost": XGBClassifier(n_estimators=200, learning_rate=0.1, enable_categorical=True),
}.items():
    model = cfreg.boosting.FairClassifier(trees, max_gap=0.05)  # +
    model.fit(x[seen], y[seen], f=f[seen], s=s[seen])  # +
    audits[name] = cfreg.audit(model.predict(x[new]), f=f[new], s=s[new], y=y[new], favourable=">50K")  # +
print(cfreg.compare(audits))  # +
