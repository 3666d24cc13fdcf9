"""Modules that need one another in order to load."""

from collections.abc import Iterator

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.graphs import find_cycles
from augments.review.report import Finding


class ImportCycles(ReviewCheck):
    name = "import-cycles"
    description = "Modules that import one another as they load."

    def run(self, context: ReviewContext) -> Iterator[Finding]:
        eager = {
            path: [i for i in file.imports if i.when in ("always", "guarded") and i.target != path]
            for path, file in context.files.items()
            if path.endswith(".py")
        }
        for group, cycle in find_cycles({path: {i.target for i in found if i.target} for path, found in eager.items()}):
            ring = [*cycle, cycle[0]]
            steps = [[i for i in eager[path] if i.target == ring[at + 1]] for at, path in enumerate(cycle)]
            # `from m import name` fails unless the name exists already. A package's __init__ fixes the load order.
            fragile = all(any(i.name and i.when == "always" for i in step) for step in steps)
            ordered = any(context.files[path].is_package for path in cycle)
            yield Finding(
                path=cycle[0],
                line=steps[0][0].line,
                message=f"import cycle: {' -> '.join(map(context.module, ring))}"
                + f", in a group of {len(group):,} modules" * (len(group) > len(cycle)),
                priority=1 if fragile and not ordered else 2,
                related=tuple(path for path in group if path != cycle[0]),
            )
