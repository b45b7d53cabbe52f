"""A small correction to a frozen model's scores, with a certificate.

Every repair goes through `attempt` and `certificate`, and ends as a `result` with its `page`. Those need no torch.
`search` is `cfreg.repair`, whose `correction` trains a `network` on `features`. `population` guards one in service.
"""
