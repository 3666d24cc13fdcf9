import runpy

with_tax = runpy.run_path("../lib/prices.py")["with_tax"]
assert with_tax(101) == 121
