"""A small correction to a frozen model's scores, with a certificate.

One `driver` runs every correction. It checks the `terms`, fits an `adjustment`, finds its strength by `tuning` or by a
`certificate`, and ends with a `result` that holds the `record` and its `page`. Those need no torch.

A kind of correction says only how it is fitted and applied. `run` is `cfreg.repair`, whose kind is the `training` of a
`network` on `features`. `finishing` is `reg.finish`, whose kind is a change to the last `layer`.
`population` guards a repair in service.
"""
