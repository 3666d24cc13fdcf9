def with_tax(cents):
    return cents * 1.2
