"""Each module here is a suite: it has a docstring and `run(bench: Bench) -> None`, which prints Markdown."""
