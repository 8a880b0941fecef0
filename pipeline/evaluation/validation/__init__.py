"""Says what the pipeline would reject or fail to match, and why. `validator.py` has the steps in order.

The counts come from the real join. The causes come from a bounded sample of the callbacks, each of which is looked up
among all the ads, so that a callback whose ids are misspelled still finds the request that it was meant for.
"""
