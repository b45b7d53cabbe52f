"""What users keep. `files`, `tensors`, `records` and `stateful` write it.

`release1`, `release2`, `release3` and `retired` open what those releases wrote. No other module knows an old shape.
"""
