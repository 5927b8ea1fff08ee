"""Making room for a job by pausing or requeuing others, and bringing paused jobs back.

A paused job keeps a claim on its room, which `Capacity` counts as taken. So the ordinary rules
never hand that room out, and a job that may have it gets it here, as from a victim that is gone.
"""
