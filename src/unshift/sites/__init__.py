"""Find and intercept a model's activations. A site is one call of an activation function."""

from unshift.sites.activations import Activation
from unshift.sites.discovery import find_calls
from unshift.sites.interception import Interceptor, Visitor, is_function_call
from unshift.sites.layout import MAPS, Layout

__all__ = ["MAPS", "Activation", "Interceptor", "Layout", "Visitor", "find_calls", "is_function_call"]
