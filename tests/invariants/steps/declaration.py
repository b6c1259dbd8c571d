"""How a method becomes a step that a random history may take."""

SPELLS = (20, 60, 150)  # Something that goes on for a while lasts one of these times.


def step(weight, **choices):
    """Declares a step of a history, and the values that each of its arguments may have."""

    def declare(method):
        method.weight, method.choices = weight, choices
        return method

    return declare


def steps_of(*classes):
    """Lists the name and the choices of each step, so often as the step is likely."""
    steps = []
    for steps_class in classes:
        for name, method in vars(steps_class).items():
            if hasattr(method, "weight"):
                steps += [(name, method.choices)] * method.weight
    return steps
