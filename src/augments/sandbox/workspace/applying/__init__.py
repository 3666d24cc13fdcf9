"""Write a run's changes into folders on the host, and undo them.

`operations` has apply and undo. Each makes a `plan`, whose `writes` the `journal` carries out, and leaves `receipts`.
"""
