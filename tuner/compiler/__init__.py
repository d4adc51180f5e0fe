"""From a model file to a plan, with no device: `readers` fill a `graph`, `passes` rewrite its steps, and
`lowering` and `planning` make one plan of them.
"""
