"""Train on a cluster as you always did. The fair trees then need only a sample, on one machine."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from xgboost import DMatrix
from xgboost.dask import DaskXGBClassifier

import cfreg

if __name__ == "__main__":
    train, test = cfreg.datasets.load_adult()
    x, y, sample = train.x.numpy(), train.y.numpy(), slice(12_000, None)

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        rows, labels = da.from_array(x[:12_000], (3_000, -1)), da.from_array(y[:12_000], 3_000)
        model = DaskXGBClassifier(n_estimators=100, learning_rate=0.1, max_depth=4).fit(rows, labels)

    # The sample's rows are new to the model, as a certificate needs.
    fixed = cfreg.boosting.repair(model, x[sample], f=train.f[sample], s=train.s[sample], y=y[sample], max_gap=0.1)  # +
    print(fixed)  # +

    decisions = fixed.booster.predict(DMatrix(test.x.numpy())) > 0.5
    accuracy, gap = np.mean(decisions == test.y.numpy()), cfreg.metrics.delta_cf(decisions, f=test.f, s=test.s)
    print(f"accuracy {accuracy:.3f}, gap {gap:.3f}")
    assert fixed.certified and gap < 0.1
