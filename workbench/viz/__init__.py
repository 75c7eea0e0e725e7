"""Pictures and widgets.

`__init__.pyi` lists the names. Each loads its module on first use, so a terminal command never waits for Jupyter's.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
