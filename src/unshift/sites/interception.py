"""Run a model with each activation call handed to a visitor."""

import threading
from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unshift.modules import shadow
from unshift.sites.activations import FUNCTIONS, Activation, is_activation, mentions_activation

# Takes a call's name, its input and the activation; returns what the model goes on with.
Visitor = Callable[[str, Tensor, Activation], Tensor]

_thread = threading.local()


class Interceptor(nn.Module):
    """A shadow of a model whose activation calls can be observed or replaced, from any number of threads.

    A module's call is named by path and count, as `layer1.0.relu:2`, and a function's as `stem.relu():1`.
    Seeing functions slows every torch call. So, given the `calls` that the model is known to make,
    they are watched only if the model uses any.
    """

    def __init__(self, model: nn.Module, calls: Collection[str] | None = None) -> None:
        super().__init__()
        self.model = shadow(model)
        self.watches_functions = False
        callers = {name.rpartition(".")[0] for name in calls or () if is_function_call(name)}
        for path, module in self.model.named_modules():
            if isinstance(module, nn.TransformerEncoderLayer):
                module.activation_relu_or_gelu = 0  # its fused path never calls the activation
            if is_activation(module):
                module.forward = _ActivationForward(module, path)
            elif calls is None or path in callers or mentions_activation(module):
                module.forward = _CallerForward(module, path)
                self.watches_functions = True
        self.eval()

    def train(self, mode: bool = True) -> "Interceptor":
        """Stay in eval mode: training would write to running statistics that the caller's model shares."""
        return super().train(False)

    def forward(self, visitor: Visitor, *args: Any, **kwargs: Any) -> Any:
        outer = getattr(_thread, "current", None)
        _thread.current = current = _Pass(visitor)
        try:
            if not self.watches_functions:
                return self.model(*args, **kwargs)
            with _FunctionWatcher(current):
                return self.model(*args, **kwargs)
        finally:
            _thread.current = outer


def is_function_call(name: str) -> bool:
    return "():" in name


class _Pass:
    """The state of one forward pass."""

    def __init__(self, visitor: Visitor) -> None:
        self.visitor = visitor
        self.counts: dict[str, int] = {}
        self.prefix = ""
        self.visiting = False

    def visit(self, path: str, value: Tensor, activation: Activation) -> Tensor:
        count = self.counts[path] = self.counts.get(path, 0) + 1
        self.visiting = True
        # The result is written over `value` below, so backward must not come to depend on that tensor.
        given = value.clone() if activation.inplace and value.requires_grad else value
        result = self.visitor(f"{path}:{count}", given, activation)
        self.visiting = False
        # The model may ignore what an in-place call returns.
        return value.copy_(result) if activation.inplace and result is not value else result


class _Forward:
    """Stands in for a module's `forward`. A class, not a closure, so that the model can be copied and pickled."""

    def __init__(self, module: nn.Module, path: str) -> None:
        self.module = module
        self.path = path
        self.patched = vars(module).get("forward")

    def original(self, *args: Any, **kwargs: Any) -> Any:
        if self.patched is not None:
            return self.patched(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)


class _ActivationForward(_Forward):
    def __init__(self, module: nn.Module, path: str) -> None:
        super().__init__(module, path)
        self.activation = Activation(self.original, type(module) is nn.ReLU, getattr(module, "inplace", False))

    def __call__(self, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        activation = self.activation
        if args or kwargs:
            activation = Activation(lambda value: self.original(value, *args, **kwargs), *activation[1:])
        current = getattr(_thread, "current", None)
        return activation.apply(value) if current is None else current.visit(self.path, value, activation)


class _CallerForward(_Forward):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        current = getattr(_thread, "current", None)
        if current is None:
            return self.original(*args, **kwargs)
        outer = current.prefix
        current.prefix = f"{self.path}." if self.path else ""
        result = self.original(*args, **kwargs)
        current.prefix = outer
        return result


class _FunctionWatcher(TorchFunctionMode):
    def __init__(self, current: _Pass) -> None:
        super().__init__()
        self.current = current

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if self.current.visiting or func not in FUNCTIONS or "out" in options:
            return func(*args, **options)
        name, inplace = FUNCTIONS[func]
        value = args[0] if args else options.pop("input")
        activation = Activation(
            apply=lambda value: func(value, *args[1:], **options),
            is_relu=name == "relu",
            # torch.compile hands over the `inplace` argument as the model wrote it, by position or by name.
            inplace=inplace or options.get("inplace", False) or (len(args) > 1 and args[-1] is True),
        )
        return self.current.visit(f"{self.current.prefix}{name}()", value, activation)
