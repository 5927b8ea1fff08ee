"""When it is worth leaving GPUs idle so that a large job can start.

Holding GPUs at once multiplies the mean wait and hardly helps large jobs, since one long job can
keep the rest idle for days. So the wait must first outweigh the likely cost of draining. The
figures were chosen on public traces, with `benchmarks/policy.py`.
"""

_LEAST_TIMES, _MOST_TIMES = 3, 8
_TIMES_FOR_OTHERS, _LONGEST_FOR_OTHERS_S = 8, 1200


def worth_draining(waited_s: float, cost_s: float, is_first: bool = True) -> bool:
    """`cost_s` is how long the last job in the way is expected to keep running."""
    # The older a job is, the more often it outlasts that guess by far.
    needed_s = cost_s * min(_LEAST_TIMES + cost_s / 3600, _MOST_TIMES)
    if is_first:
        return waited_s > needed_s
    return cost_s < _LONGEST_FOR_OTHERS_S and waited_s > _TIMES_FOR_OTHERS * needed_s
