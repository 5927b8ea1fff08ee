"""The starvation guard: keeping room for a job that smaller ones keep passing.

`guarding` runs in each pass, `draining` finds what making room would cost, `policy` says when
that is worth it, `guards` remember each job's wait, and `earmarks` are what is kept free.
"""
