"""Write a run's changes into folders on the host, and undo them.

Start with `operations`, which has apply and undo. Each makes a plan, performs its writes through a journal, and records
them in a receipt.
"""
