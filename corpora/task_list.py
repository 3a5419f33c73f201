"""The one list of the kinds of task."""

from vlgbert.corpora.tasks import MultiLabel, Regression, SingleLabel, Task

KINDS: list[type[Task]] = [SingleLabel, MultiLabel, Regression]
# By their values of `--problem_type`.
TASKS = {kind.name: kind() for kind in KINDS}
