"""A small correction to a frozen model's scores, with a certificate.

`search` is the procedure, and `result` what it returns. `scores` and `features` read the user's data, `correction`
trains on the fitting rows, `population` guards it in service, `page` writes the record, and `storage` the file.
"""

from .result import Repair, load_repair
from .search import repair

__all__ = ["Repair", "load_repair", "repair"]
