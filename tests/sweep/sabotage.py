"""Real kernels, broken on purpose. Plans are made in the parent, so the child processes need no patching."""

from dataclasses import replace

from tuner.kernels.core.plan import Program
from tuner.kernels.methods.registry import METHODS
from tuner.kernels.methods.spaces import make_space


def sabotage(monkeypatch, name, change):
    """`change(plan, is_default)` gives the plan that the method makes from now on."""
    method = METHODS[name]

    def plan(task, params, target):
        is_default = params == make_space(task.layer, name, target).default
        return change(method.plan(task, params, target), is_default)

    monkeypatch.setitem(METHODS, name, replace(method, plan=plan))


def edited(plan, old, new):
    last = plan.run[-1]
    assert old in last.program.source
    program = Program(last.program.source.replace(old, new), last.program.options)
    return replace(plan, run=(*plan.run[:-1], replace(last, program=program)))


def inserted(plan, statement):
    """The direct kernel with `statement` ahead of its work."""
    return edited(plan, "out += image * OUT_STRIDE_N;", f"out += image * OUT_STRIDE_N; {statement}")


ENDLESS = "while (((volatile __global const int *)epilogue)[0] != 12345) {}"
