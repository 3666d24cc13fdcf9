"""Write a run's changes into folders on the host, and take them back.

`operations` has apply and undo. Each makes a `plan`, whose `writes` the `journal` carries out, and leaves `receipts`.
"""
