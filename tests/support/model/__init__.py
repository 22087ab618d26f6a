"""What the store should do, written from the manual: one version at a time, in plain Python.

It shares no code with the product.
It takes versions whose shape is right and whose ids and times are in their stored form.

To add a routine, write two functions in the module of its idea: one that makes up its arguments, and one under
`@routine` that does its job. Every test that uses the model then calls it. `drop_index` is a short example.
"""

import importlib
import pkgutil

from tests.support.model.outcomes import Rejected
from tests.support.model.registry import ROUTINES, Call
from tests.support.model.state import Model

__all__ = ["ROUTINES", "Call", "Model", "Rejected"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
