"""A/B tests.

`ledger` keeps what became of each request. `ratios` compares two arms, `split` checks who is in them and `verdicts`
picks the winners. `results` puts those together. `closed_loop` runs an experiment on simulated users.
"""
