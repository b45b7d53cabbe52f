"""A small correction to a frozen model's scores, with a certificate.

Every repair goes through `attempt`, `adjustment`, `landing` and `certificate`, and ends as a `result` with its `page`.
Those need no torch. `search` is `cfreg.repair`, with the `training` of a `network` on `features`. `population` guards
a repair in service.
"""
