"""What a sweep needs of a problem, be it a layer or a model's step: its spaces, plans and right answers."""
