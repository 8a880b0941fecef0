"""Analyses A/B tests.

`ledger` records what became of each request. `ratios` compares two arms, `split` checks their sizes and `verdicts`
decides the winners. `results` puts those together. `closed_loop` runs an experiment on simulated users.
"""
