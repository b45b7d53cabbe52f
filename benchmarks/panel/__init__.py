"""The judge of the method: many tasks, each at several lengths of run, with drawn networks and optimizers.

`tasks` makes the data, `cases` says what is asked of the regularizer on it, and `runs` trains and scores one set-up.
They use only the public interface, so that an earlier release can be run on them too.
"""
