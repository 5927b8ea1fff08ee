"""When pools start and end machines, and what that may cost. No I/O and no clock.

`policy` runs with every scheduling pass, and only changes the record. `provider_calls` then says
what to ask of the provider so that the world matches it, and takes the answers.
"""
